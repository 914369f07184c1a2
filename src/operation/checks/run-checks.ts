import { setTimeout as sleep } from 'node:timers/promises';
import type { Check } from '../../request/check.js';
import { compareWithinTime, findWithinTime } from '../../request/expectations/compare.js';
import { fillCheckWithinTime } from '../../request/fill-within-time.js';
import { hasCode, messageOf } from '../../shared/errors.js';
import { cutCheck } from '../../shared/fit-observation.js';
import { isObject, type JsonObject, mapStrings } from '../../shared/json.js';
import { type CheckResult, streamNames } from '../../shared/observation.js';
import { isMasked } from '../../shared/secrets/flags.js';
import { TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { shorten } from '../../shared/text.js';
import { placeholderValuesOf, type Step } from '../step.js';
import { isVacuousPass } from './error-answers.js';
import { readProbe } from './probe.js';

const KEPT_CHARACTERS = 2000;

interface CheckOptions {
  /** The action's result, for placeholders. */
  result?: JsonObject;
  /** Lets a shell probe use any protocol with the environment's servers, not only HTTP reads. */
  sharesLoopback?: boolean;
}

/** Runs the checks one after another. A cancel skips the remaining checks. */
export async function runChecks(
  step: Step,
  checks: Check[],
  options: CheckOptions = {},
): Promise<CheckResult[]> {
  const results: CheckResult[] = [];
  for (const [index, check] of checks.entries()) {
    const name = check.name ?? `check ${index + 1}`;
    step.progress(`Checking: ${name}`);
    const reading = await pollCheck(step, check, options);
    if (step.cancelled.aborted && !reading.passed) break;
    results.push(maskAndShorten(step, { name, ...reading }));
  }
  return results;
}

/** Prepares a check's result for the ledger, by masking secrets and shortening long values. */
export function maskAndShorten({ known }: Step, check: CheckResult): CheckResult {
  const tracked = new TrackedSecrets(known);
  const shown = mapStrings(check, (text) => tracked.maskText(text));
  return cutCheck(tracked.hasMasked ? { ...shown, masked: true } : shown, KEPT_CHARACTERS);
}

async function pollCheck(
  step: Step,
  check: Check,
  options: CheckOptions,
): Promise<Omit<CheckResult, 'name'>> {
  const deadline = Date.now() + check.withinMs;
  for (let pauseMs = 100; ; pauseMs = Math.min(2 * pauseMs, 2000)) {
    const reading = await readCheck(step, check, options);
    // A probe that the worker's shutdown interrupted has no valid result.
    step.interrupted.throwIfAborted();
    const leftMs = deadline - Date.now();
    if (reading.passed || leftMs <= 0 || step.cancelled.aborted) return reading;
    await sleep(Math.min(pauseMs, leftMs), undefined, { signal: step.cancelled }).catch(() => {});
  }
}

async function readCheck(
  step: Step,
  check: Check,
  { result, sharesLoopback }: CheckOptions,
): Promise<Omit<CheckResult, 'name'>> {
  const values = placeholderValuesOf(step, result);
  const requester = {
    owner: step.operation.tenant,
    signal: AbortSignal.any([step.cancelled, step.interrupted]),
  };
  let expected = check.expect;
  try {
    step.cancelled.throwIfAborted();
    const { probe, find, expect } = await fillCheckWithinTime(requester, check, values);
    expected = expect;
    const found = await readProbe(step, probe, { files: check.files, home: check.home, sharesLoopback });
    const masked = isMasked(found) || undefined;
    const listed = find && (await findWithinTime(requester, find, found));
    if (listed && listed.count !== 1)
      return {
        passed: false,
        expected: { ...find.where, ...expected },
        actual: { [find.in]: listed.items },
        masked,
      };
    const compared = listed ? { ...found, body: listed.items[0] } : found;
    const { passed, actual } = await compareWithinTime(requester, expected, compared);
    if (passed && isVacuousPass(expected, found))
      throw new Error(
        'The probe answered with an error, which shows nothing to be missing. If that is right, also expect its status or exitCode.',
      );
    return { passed, expected, actual, output: passed ? undefined : outputOf(found), masked };
  } catch (error) {
    // A store outage is not a failed check: rethrow, so that Temporal retries the step. The sandbox is kept
    // until then.
    if (hasCode(error, 'store_unavailable')) throw error;
    return { passed: false, expected, actual: {}, unavailable: shorten(messageOf(error), 600) };
  }
}

function outputOf(found: JsonObject): string | undefined {
  const texts = streamNames.map((name) => found[name]).map((stream) => (isObject(stream) ? stream.text : ''));
  return texts.join('') || undefined;
}
