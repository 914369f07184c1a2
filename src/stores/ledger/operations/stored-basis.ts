import { basisOf } from '../../../shared/effect-basis.js';
import type { EffectBasis, Observation } from '../../../shared/observation.js';

/**
 * Infers `effectBasis` for an Observation stored by ledger format 0007, which lacks that field. That format
 * does not say whether a request that the target refused was a write, so every refusal counts as `reported`.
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
