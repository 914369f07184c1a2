import { createContext, runInContext } from 'node:vm';
import type { Check } from '../../shared/check.js';
import type { Expectations } from '../../shared/expectation-schema.js';
import { type Comparison, compare, findItems } from '../../shared/expectations.js';
import type { Json, JsonObject } from '../../shared/json.js';

const COMPARE_WITHIN_MS = 2000;

const timed = createContext({});

/** A regular expression may backtrack for ever on a workload's text, and would stall the worker. */
function withinTime<T>(compute: () => T): T {
  timed.compute = compute;
  try {
    return runInContext('compute()', timed, { timeout: COMPARE_WITHIN_MS });
  } finally {
    timed.compute = undefined;
  }
}

export const compareWithinTime = (expected: Expectations, found: JsonObject): Comparison =>
  withinTime(() => compare(expected, found));

export const findWithinTime = (find: NonNullable<Check['find']>, found: JsonObject): Json[] =>
  withinTime(() => findItems(find, found));

/** Whether a write's answer meets its target's `success`. One that cannot be compared does not. */
export function isSuccess(success: Expectations, answer: JsonObject): boolean {
  try {
    return compareWithinTime(success, answer).passed;
  } catch {
    return false;
  }
}
