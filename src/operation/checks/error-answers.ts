import type { Expectations } from '../../shared/expectation-schema.js';
import { isObject, type JsonObject } from '../../shared/json.js';

const NOT_THERE: unknown[] = [404, 410];

/** Whether a probe's result is an HTTP error. A 404 or 410 is a valid answer: the resource is absent. */
export const isHttpError = ({ status }: JsonObject): boolean =>
  typeof status === 'number' && status >= 400 && !NOT_THERE.includes(status);

/** Whether the expectations only ask for values to be missing or empty. */
function expectOnlyEmptyValues(expectations: Expectations): boolean {
  return Object.values(expectations).every((given) =>
    isObject(given) ? given.exists === false || given.equals === '' : given === '',
  );
}

/**
 * Whether a check passed only because its probe failed. An error page also satisfies `$.body.id: { exists: false }`.
 */
export function isVacuousPass(expectations: Expectations, found: JsonObject): boolean {
  const isError = isHttpError(found) || found.isError === true || Boolean(found.exitCode);
  return isError && expectOnlyEmptyValues(expectations);
}

/** Whether the expectations say that something is gone: a 404 or 410, or only missing or empty values. */
export const expectsAbsence = (expectations: Expectations): boolean =>
  expectOnlyEmptyValues(expectations) || NOT_THERE.includes(expectations['$.status']);
