import { limits } from '../shared/limits.js';
import { streamNames } from '../shared/observation.js';
import type { Outcome } from '../shared/outcome.js';
import { isMasked } from '../shared/secrets/flags.js';

/** What the shortest possible secret looks like once masked. */
export const SHORTEST_MASK = '*'.repeat(limits.shortestSecretBytes);

/** Sets `masked: true` on the result if `hasMasked` is true, or if its stdout or stderr was masked. */
export function flagMasked(outcome: Outcome, hasMasked: boolean): Outcome {
  const { result } = outcome;
  if (!result || result.withheld || !(hasMasked || streamNames.some((name) => isMasked(result[name]))))
    return outcome;
  // The flag comes first, since a result that is too large loses its last fields.
  return { ...outcome, result: Object.assign({ masked: true }, result, { masked: true }) };
}
