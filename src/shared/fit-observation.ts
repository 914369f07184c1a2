import { isObject, type Json, type JsonObject, jsonBytes, mapStrings } from './json.js';
import { limits } from './limits.js';
import { type CheckResult, type Observation, type StepReport, streamNames } from './observation.js';
import type { RecoveryReport } from './recovery.js';
import { CUT_MARK, shorten } from './text.js';

/** Leaves room for `"duplicate":true`, which is added later, and for the newline that the CLI prints. */
const MAX_BYTES = limits.observationBytes - 20;
const SHORTEST_TEXT = 200;
const MAX_FIELDS = 16;

/** Cuts texts and lists, longest first, until the Observation is within its size limit. */
export function fitObservation(whole: Observation): Observation {
  let fitted = whole;
  // A list entry takes about as much room as a hundred characters of text.
  for (let room = limits.observationBytes; jsonBytes(fitted) > MAX_BYTES; room *= 0.8) {
    fitted = cut(whole, Math.max(Math.floor(room), SHORTEST_TEXT), Math.floor(room / 100));
    if (room < 1) break;
  }
  return fitted;
}

function cut(whole: Observation, textLength: number, listLength: number): Observation {
  const omitted = { ...whole.omitted };
  const first = <T>(name: string, list: T[]): T[] => {
    if (list.length > listLength) omitted[name] = (omitted[name] ?? 0) + list.length - listLength;
    return list.slice(0, listLength);
  };
  const checks = (name: string, results: CheckResult[]): CheckResult[] => {
    const failedFirst = results.toSorted((a, b) => Number(a.passed) - Number(b.passed));
    const kept = new Set(first(name, failedFirst));
    return results.filter((check) => kept.has(check)).map((check) => cutCheck(check, textLength));
  };
  const fitted: Observation = {
    ...whole,
    error: whole.error && { ...whole.error, message: shorten(whole.error.message, textLength) },
    result: whole.result && cutResult(whole.result, textLength, listLength),
    steps: whole.steps?.map((step) => cutStep(step, textLength, listLength)),
    recovery: whole.recovery && cutLookup(whole.recovery, textLength),
    preconditions: whole.preconditions && checks('preconditions', whole.preconditions),
    evidence: checks('evidence', whole.evidence),
    artifacts: first('artifacts', whole.artifacts),
    skippedArtifacts: whole.skippedArtifacts && first('skippedArtifacts', whole.skippedArtifacts),
    blocked: first('blocked', whole.blocked),
    writesInDoubt: whole.writesInDoubt?.slice(0, Math.max(listLength, 1)),
    warnings: whole.warnings && first('warnings', whole.warnings),
  };
  return Object.keys(omitted).length > 0 ? { ...fitted, omitted } : fitted;
}

/** Every step stays listed. Its own operation has whatever is cut here. */
function cutStep(step: StepReport, textLength: number, listLength: number): StepReport {
  const brief = <Run extends Pick<StepReport, 'summary' | 'error'>>(run: Run): Run => ({
    ...run,
    summary: shorten(run.summary, textLength),
    error: run.error && { ...run.error, message: shorten(run.error.message, textLength) },
  });
  const result =
    step.result && (listLength > 0 ? cutResult(step.result, textLength, listLength) : { truncated: true });
  return { ...brief(step), result, undo: step.undo && brief(step.undo) };
}

/** Cuts a result. Any object that loses part of a text or a list is marked `truncated`. */
function cutResult(result: JsonObject, textLength: number, listLength: number): JsonObject {
  const entries = Object.entries(result);
  const kept: JsonObject = {};
  let truncated = entries.length > MAX_FIELDS;
  for (const [key, value] of entries.slice(0, MAX_FIELDS)) {
    const isStream = streamNames.some((name) => name === key) && isObject(value) && 'truncated' in value;
    const part = isStream
      ? cutResult(value, textLength, listLength)
      : cutValue(value, textLength, listLength);
    truncated ||= !isStream && jsonBytes(part) !== jsonBytes(value);
    kept[shorten(key, SHORTEST_TEXT)] = part;
  }
  if (!truncated) return kept;
  // A caller who went on from a page's `nextOffset` or `nextLine` would skip what was cut here.
  const { nextOffset, nextLine, ...withoutNextPage } = kept;
  return { ...withoutNextPage, truncated };
}

/**
 * Shortens lists and strings, and keeps their shape. An object that is too large becomes truncated JSON text.
 */
function cutValue(value: Json | undefined, textLength: number, listLength: number): Json | undefined {
  const brief = (text: string): string => shorten(text, textLength, CUT_MARK);
  if (Array.isArray(value)) return mapStrings(value.slice(0, listLength), brief);
  return isObject(value) && jsonBytes(value) > textLength
    ? brief(JSON.stringify(value))
    : mapStrings(value, brief);
}

function cutLookup(report: RecoveryReport, textLength: number): RecoveryReport {
  const { lastLookup } = report;
  const isLong = lastLookup && jsonBytes(lastLookup.actual) > textLength;
  return isLong ? { ...report, lastLookup: { ...lastLookup, actual: {} } } : report;
}

/** Shortens the values that a check compared, for display. `passed` does not change. */
export function cutCheck(check: CheckResult, textLength: number): CheckResult {
  const brief = (values: JsonObject): JsonObject =>
    Object.fromEntries(
      Object.entries(values).map(([path, value]) => {
        const text = typeof value === 'string' ? value : JSON.stringify(value);
        return [path, text.length > textLength ? shorten(text, textLength, CUT_MARK) : value];
      }),
    );
  return {
    ...check,
    expected: brief(check.expected),
    actual: brief(check.actual),
    output: check.output && shorten(check.output, textLength, CUT_MARK),
  };
}
