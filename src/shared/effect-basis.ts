import type { CheckResult, EffectBasis } from './observation.js';
import type { Outcome } from './outcome.js';
import type { Resolution } from './recovery.js';

const basisByResolver: Record<Resolution['by'], EffectBasis | undefined> = {
  person: 'stated',
  lookup: 'observed',
  target: 'observed',
  cancel: 'observed',
  resend: undefined,
};

/**
 * How the effect is known: Writ `observed` it, the action `reported` it, or a person `stated` it. `evidence`
 * must be the results of all of the request's checks, or empty if some were not run.
 */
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
