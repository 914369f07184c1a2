import type { Failure } from '../errors.js';
import { isObject } from '../json.js';
import { limits } from '../limits.js';
import { streamNames } from '../observation.js';
import type { Outcome } from '../outcome.js';

export const SHORTEST_MASK = '*'.repeat(limits.shortestSecretBytes);

/** Whether a result, a stream or a check is flagged as masked. */
export const isMasked = (value: unknown): boolean => isObject(value) && value.masked === true;

/** Flags the result if `hasMasked` says so, or if one of its streams is flagged. */
export function flagMasked(outcome: Outcome, hasMasked: boolean): Outcome {
  const { result } = outcome;
  if (!result || result.withheld || !(hasMasked || streamNames.some((name) => isMasked(result[name]))))
    return outcome;
  // The flag comes first, since a result that is too large loses its last fields.
  return { ...outcome, result: Object.assign({ masked: true }, result, { masked: true }) };
}

/**
 * The error for content that holds a secret and may be written back or run, so that masking would corrupt it.
 */
export function contentWithheld(what: string, advice: string): Failure {
  return {
    code: 'content_withheld',
    message: `${what} holds a secret, so it is withheld, and not altered. ${advice}.`,
  };
}
