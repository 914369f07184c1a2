import type { Expectations } from '../../shared/expectation-schema.js';
import type { Json, JsonObject } from '../../shared/json.js';
import { offload } from '../../shared/threads/offload.js';
import type { Check } from '../check.js';
import { abridge, compare, findItems } from './expectations.js';

// These run under a time limit: a regular expression may backtrack forever, and a JSONPath may match very
// many values.
const options = {
  moduleUrl: import.meta.url,
  overLimit: {
    code: 'evidence_unavailable',
    subject: 'The comparison',
    advice: 'Simplify its regular expression or JSONPath, or make the probe give less.',
  },
} as const;

/** Counts all matching items, but returns an abridged list. A single item is always returned whole. */
function findAndCount(find: NonNullable<Check['find']>, found: JsonObject): { count: number; items: Json[] } {
  const items = findItems(find, found);
  return { count: items.length, items: abridge(items) };
}

export const compareWithinTime = offload(compare, options);

export const findWithinTime = offload(findAndCount, options);

/**
 * Whether a write's answer meets its target's `success` setting. False if the comparison fails or times out.
 */
export function isSuccess(
  target: string | undefined,
  success: Expectations,
  answer: JsonObject,
): Promise<boolean> {
  return compareWithinTime({ owner: `target ${target}` }, success, answer).then(
    ({ passed }) => passed,
    () => false,
  );
}
