import type { CheckResult, EffectBasis, Observation } from './observation.js';
import type { Outcome } from './outcome.js';
import type { Resolution } from './recovery.js';

const basisByResolver: Record<Resolution['by'], EffectBasis | undefined> = {
  person: 'stated',
  lookup: 'observed',
  target: 'observed',
  cancel: 'observed',
  resend: undefined,
};

/** How an effect is known. `evidence` must be all of the request's checks, or empty if some were not read. */
export function basisOf(
  { effect, basis }: Pick<Outcome, 'effect' | 'basis'>,
  evidence: CheckResult[],
  resolution?: Resolution,
): EffectBasis {
  const resolved = resolution && resolution.effect === effect ? basisByResolver[resolution.by] : undefined;
  if (resolved) return resolved;
  if (effect === 'none') return basis ?? 'observed';
  const isVerified = effect === 'applied' && evidence.length > 0 && evidence.every(({ passed }) => passed);
  return isVerified ? 'observed' : (basis ?? 'reported');
}

/**
 * Infers the basis for an Observation stored by ledger format 0007, which has none. That format does not say
 * whether a refused request was a write, so every refusal counts as `reported`.
 */
export function basisOfStored({
  effect,
  error,
  evidence,
  recovery,
}: Omit<Observation, 'effectBasis'>): EffectBasis {
  const wasRefused = error?.code === 'http_error' || error?.code === 'tool_error';
  return basisOf({ effect, basis: wasRefused ? 'reported' : undefined }, evidence, recovery?.resolution);
}
