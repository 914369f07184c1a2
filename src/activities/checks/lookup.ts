import type { Expectations, Lookup } from '../../shared/check.js';
import { hasCode, messageOf } from '../../shared/errors.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import { fillAction, fillExpectations } from '../../shared/placeholders.js';
import type { LookupReading } from '../../shared/recovery.js';
import { shorten } from '../../shared/text.js';
import { now } from '../../stores/ledger/tables.js';
import { retryAfterMsOf } from '../channels/remote/answers.js';
import { placeholderValuesOf, type Step } from '../step.js';
import { isHollowPass, isHttpError } from './error-answers.js';
import { readProbe } from './probe.js';
import { compareWithinTime, maskedAndCut } from './run-checks.js';

/** Whatever timeoutMs says, so that a lookup that hangs does not hold up the next. */
const READ_WITHIN_MS = 30_000;

export interface LookedUp {
  reading: LookupReading;
  /** The probe's result. */
  found?: JsonObject;
  retryAfterMs?: number;
}

/** Reads `recovery.lookup` once. */
export async function readLookup(step: Step, lookup: Lookup): Promise<LookedUp> {
  const at = now();
  const values = placeholderValuesOf(step);
  try {
    const found = await readProbe(step, fillAction(lookup.probe, values), lookup.files, READ_WITHIN_MS);
    const present = compareWithinTime(fillExpectations(lookup.expect, values), found);
    const absent = lookup.absent && compareWithinTime(fillExpectations(lookup.absent, values), found);
    const counts = (expectations: Expectations = {}): boolean =>
      !isHttpError(found) && !isHollowPass(expectations, found);
    const verdict = verdictOf(
      present.passed && counts(lookup.expect),
      absent?.passed === true && counts(lookup.absent),
    );
    const { actual } = maskedAndCut(step, {
      name: '',
      passed: false,
      expected: {},
      actual: { ...absent?.actual, ...present.actual },
    });
    const retryAfterMs = isObject(found.headers) ? retryAfterMsOf(found.headers['retry-after']) : undefined;
    return { reading: { at, verdict, actual }, found, retryAfterMs };
  } catch (error) {
    if (hasCode(error, 'store_unavailable')) throw error;
    step.interrupted.throwIfAborted();
    return {
      reading: { at, verdict: 'inconclusive', actual: {}, unavailable: shorten(messageOf(error), 600) },
    };
  }
}

/** A lookup that matches both says nothing. */
function verdictOf(isPresent: boolean, isAbsent: boolean): LookupReading['verdict'] {
  if (isPresent === isAbsent) return 'inconclusive';
  return isPresent ? 'present' : 'absent';
}
