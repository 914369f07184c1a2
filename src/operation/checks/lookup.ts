import { retryAfterMsOf } from '../../channels/common/remote/answers.js';
import type { Lookup } from '../../request/check.js';
import { compareWithinTime, findWithinTime } from '../../request/expectations/compare.js';
import type { Comparison } from '../../request/expectations/expectations.js';
import { fillActionWithinTime, fillExpectationsWithinTime } from '../../request/fill-within-time.js';
import { hasCode, messageOf } from '../../shared/errors.js';
import type { Expectations } from '../../shared/expectation-schema.js';
import { isObject, type JsonObject } from '../../shared/json.js';
import type { LookupReading } from '../../shared/recovery.js';
import { shorten } from '../../shared/text.js';
import { now } from '../../stores/ledger/database/tables.js';
import { placeholderValuesOf, type Step } from '../step.js';
import { isHttpError, isVacuousPass } from './error-answers.js';
import { readProbe } from './probe.js';
import { maskAndShorten } from './run-checks.js';

/** This limit overrides a longer timeoutMs, so that a lookup that hangs does not delay the next lookup. */
const READ_WITHIN_MS = 30_000;

/** The expectation for a lookup that has `find` and no `expect`. */
const ANY_BODY = { '$.body': { exists: true } };

export interface LookupResult {
  reading: LookupReading;
  /** The probe's result. With `find`, its `body` is the item that was found. */
  found?: JsonObject;
  retryAfterMs?: number;
}

/**
 * Whether the lookup can prove that the write happened. `baseline` is its reading from before the write: a
 * lookup that found a match even then proves nothing.
 */
export const canLookupProve = (baseline?: LookupReading): boolean =>
  baseline?.verdict !== 'present' && !baseline?.matches;

/** Reads `recovery.lookup` once. */
export async function readLookup(step: Step, lookup: Lookup): Promise<LookupResult> {
  const at = now();
  const values = placeholderValuesOf(step);
  const requester = { owner: step.operation.tenant, signal: step.interrupted };
  const fill = (expectations: Expectations): Promise<Expectations> =>
    fillExpectationsWithinTime(requester, expectations, values);
  try {
    const probe = await fillActionWithinTime(requester, lookup.probe, values);
    const found = await readProbe(step, probe, {
      files: lookup.files,
      home: lookup.home,
      timeoutMs: READ_WITHIN_MS,
    });
    const holds = async (expectations: Expectations, result: JsonObject): Promise<Comparison> => {
      const { passed, actual } = await compareWithinTime(requester, await fill(expectations), result);
      return { passed: passed && !isHttpError(found) && !isVacuousPass(expectations, found), actual };
    };
    const find = lookup.find && { ...lookup.find, where: await fill(lookup.find.where) };
    const listed = find && (await findWithinTime(requester, find, found));
    const compared = listed ? { ...found, body: listed.items[0] } : found;
    const present =
      !listed || listed.count === 1 ? await holds(lookup.expect ?? ANY_BODY, compared) : undefined;
    const absent = lookup.absent && !listed?.count ? await holds(lookup.absent, found) : undefined;
    const verdict = verdictOf(present?.passed === true, absent?.passed === true);
    const matches = listed && listed.count > 1 ? listed.count : undefined;
    const { actual } = maskAndShorten(step, {
      name: '',
      passed: false,
      expected: {},
      actual: { ...absent?.actual, ...present?.actual, ...(find && matches && { [find.in]: listed?.items }) },
    });
    const retryAfterMs = isObject(found.headers) ? retryAfterMsOf(found.headers['retry-after']) : undefined;
    return { reading: { at, verdict, actual, matches }, found: compared, retryAfterMs };
  } catch (error) {
    if (hasCode(error, 'store_unavailable')) throw error;
    step.interrupted.throwIfAborted();
    return {
      reading: { at, verdict: 'inconclusive', actual: {}, unavailable: shorten(messageOf(error), 600) },
    };
  }
}

/** A reading that matches both `expect` and `absent`, or neither, is inconclusive. */
function verdictOf(isPresent: boolean, isAbsent: boolean): LookupReading['verdict'] {
  if (isPresent === isAbsent) return 'inconclusive';
  return isPresent ? 'present' : 'absent';
}
