import { isDeepStrictEqual } from 'node:util';
import { type JSONPathNode, type JSONValue, jsonpath } from 'json-p3';
import { WritError } from '../../shared/errors.js';
import type { Conditions, Expectations } from '../../shared/expectation-schema.js';
import { isObject, type Json, type JsonObject, jsonBytes } from '../../shared/json.js';
import { CUT_MARK } from '../../shared/text.js';
import type { Check } from '../check.js';
import { compareDecimals } from './decimal.js';

/** An upper bound on how much of one path's values a check's result shows. */
const SHOWN_BYTES = 8192;

// Make Node load `isDeepStrictEqual` now. If `offload` stopped a comparison during that load, the function would stay
// broken for the whole process.
isDeepStrictEqual({}, {});

export interface Comparison {
  passed: boolean;
  /** What each path selected: one value, a list for several, null for none. */
  actual: JsonObject;
}

/**
 * Compares a probe's result with a check's `expect`. Every value that a path selects must meet its
 * conditions.
 */
export function compare(expectations: Expectations, result: Json): Comparison {
  const actual: JsonObject = {};
  let passed = true;
  for (const [path, expectation] of Object.entries(expectations)) {
    const conditions: Conditions = isObject(expectation) ? expectation : { equals: expectation };
    const nodes = nodesAt(path, result);
    const values = nodes.map((node) => node.value as Json);
    actual[path] = values.length > 1 ? abridge(values) : (values[0] ?? null);
    const holds =
      values.length === 0
        ? isDeepStrictEqual(conditions, { exists: false })
        : values.every((value) => satisfies(value, conditions));
    const isTruncated = nodes.some(isCutText) || mayReachCutField(path, result);
    if (isTruncated && !(holds && provableDespiteTruncation(conditions, values.length))) {
      throw new WritError(
        'evidence_unavailable',
        `${path} is too long to be compared whole. Make the probe print less, or compare a hash.`,
      );
    }
    passed &&= holds;
  }
  return { passed, actual };
}

/** The items of a list that meet a check's `find`. Throws if the probe's result was truncated. */
export function findItems({ in: list, where }: NonNullable<Check['find']>, result: Json): Json[] {
  if (isObject(result) && result.truncated === true)
    throw new WritError(
      'evidence_unavailable',
      `${list} is too long to be searched whole. Make the probe list less.`,
    );
  const items = nodesAt(list, result).map((node) => node.value as Json);
  // Flatten, so that `$.body.orders` works like `$.body.orders[*]`. Otherwise no item would match, which
  // would wrongly prove that the item is absent.
  return items.flat().filter((item) => compare(where, item).passed);
}

/** Uses the lazy query, because json-p3's eager query overflows the stack on a long list. */
const nodesAt = (path: string, result: Json): JSONPathNode[] =>
  Array.from(jsonpath.lazyQuery(path, result as JSONValue));

/**
 * Shortens a long list to the values at both ends. No single value is cut, because half a secret cannot be
 * masked.
 */
export function abridge(values: Json[]): Json[] {
  const countShown = (at: (count: number) => number): number => {
    let count = 0;
    for (let bytes = 0; bytes < SHOWN_BYTES && count < values.length; count++)
      bytes += jsonBytes(values.at(at(count))) + 1;
    return count;
  };
  const head = countShown((count) => count);
  const tail = countShown((count) => -1 - count);
  return head + tail < values.length ? [...values.slice(0, head), CUT_MARK, ...values.slice(-tail)] : values;
}

function satisfies(value: Json, { equals, contains, matches, exists, gte, lte }: Conditions): boolean {
  return (
    exists !== false &&
    (equals === undefined || isEqual(value, equals)) &&
    (contains === undefined || includes(value, contains)) &&
    (matches === undefined || (typeof value === 'string' && new RegExp(matches).test(value))) &&
    (gte === undefined || compareDecimals(value, gte) >= 0) &&
    (lte === undefined || compareDecimals(value, lte) <= 0)
  );
}

function isEqual(value: Json, wanted: Json): boolean {
  const numeric = typeof value === 'number' || typeof wanted === 'number';
  return numeric ? compareDecimals(value, wanted) === 0 : isDeepStrictEqual(value, wanted);
}

function includes(value: Json, part: Json): boolean {
  if (Array.isArray(value)) return value.some((item) => isEqual(item, part));
  return typeof value === 'string' && typeof part !== 'object' && value.includes(String(part));
}

/** Whether the node is a `text` field that has `truncated: true` beside it. */
function isCutText({ location, root }: JSONPathNode): boolean {
  const parent = location
    .slice(0, -1)
    .reduce<unknown>((value, step) => (value as Record<string, unknown>)[step], root);
  return location.at(-1) === 'text' && isObject(parent) && parent.truncated === true;
}

/** The fields that may be incomplete in a result that is `truncated`. */
const CUT_FIELDS = ['entries', 'matches', 'rows', 'body', 'content', 'structuredContent'];

function mayReachCutField(path: string, result: Json): boolean {
  if (!isObject(result) || result.truncated !== true) return false;
  const cut = CUT_FIELDS.filter((name) => name in result);
  return cut.some((name) => path.includes(name) || !jsonpath.compile(path).singularQuery());
}

/**
 * Whether a match on truncated data still proves the conditions. That holds only for `exists` and `contains`.
 */
function provableDespiteTruncation({ exists, contains, ...others }: Conditions, selected: number): boolean {
  return selected > 0 && Object.keys(others).length === 0 && (contains === undefined || selected === 1);
}
