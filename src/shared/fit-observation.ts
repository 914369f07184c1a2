import { isObject, type JsonObject, jsonBytes } from './json.js';
import { limits } from './limits.js';
import type { CheckResult, Observation } from './observation.js';
import { CUT_MARK, shorten } from './text.js';

/** Leaves room for the line end that a CLI adds. */
const MAX_BYTES = limits.observationBytes - 2;
const SHORTEST_TEXT = 200;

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
  const omitted: Record<string, number> = {};
  const first = <T>(name: string, list: T[]): T[] => {
    if (list.length > listLength) omitted[name] = list.length - listLength;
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
    preconditions: whole.preconditions && checks('preconditions', whole.preconditions),
    evidence: checks('evidence', whole.evidence),
    artifacts: first('artifacts', whole.artifacts),
    skippedArtifacts: whole.skippedArtifacts && first('skippedArtifacts', whole.skippedArtifacts),
    blocked: first('blocked', whole.blocked),
    warnings: whole.warnings && first('warnings', whole.warnings),
  };
  return Object.keys(omitted).length > 0 ? { ...fitted, omitted } : fitted;
}

/** Whatever object loses part of a text or a list is marked `truncated`. */
function cutResult(result: JsonObject, textLength: number, listLength: number): JsonObject {
  const kept: JsonObject = {};
  let truncated = false;
  for (const [key, value] of Object.entries(result)) {
    let part = value;
    if (typeof value === 'string') part = shorten(value, textLength, CUT_MARK);
    if (Array.isArray(value) && value.length > listLength) part = value.slice(0, listLength);
    truncated ||= part !== value;
    kept[key] = isObject(part) ? cutResult(part, textLength, listLength) : part;
  }
  return truncated ? { ...kept, truncated } : kept;
}

/** Shortens the values that a check compared, for display. The verdict is not touched. */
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
