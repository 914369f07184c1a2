import type { CedarValueJson } from '@cedar-policy/cedar-wasm/nodejs';
import { isObject } from '../shared/json.js';

/** Just below the largest value of a Cedar decimal. */
const LARGEST_DECIMAL = 922_337_203_685_477;

/**
 * Escapes keys such as `__entity`, which would make Cedar read a caller's data as an entity or extension
 * value.
 */
function recordOf(value: object, convert: (item: unknown) => CedarValueJson): CedarValueJson {
  const present = Object.entries(value).filter(([, item]) => item !== null && item !== undefined);
  return Object.fromEntries(present.map(([key, item]) => [key.replace(/^__/, '___'), convert(item)]));
}

/** Converts JSON for Cedar: nulls are dropped, fractions become text, and lists become sets. */
export function asCedar(value: unknown): CedarValueJson {
  if (Array.isArray(value)) return value.filter((item) => item !== null).map(asCedar);
  if (isObject(value)) return recordOf(value, asCedar);
  return typeof value === 'number' && !Number.isSafeInteger(value)
    ? String(value)
    : (value as CedarValueJson);
}

/** Converts each number and numeric string to a Cedar decimal. A list becomes a record keyed by index. */
export function asDecimals(value: unknown): CedarValueJson {
  if (typeof value === 'object' && value !== null) return recordOf(value, asDecimals);
  if (typeof value !== 'number' && !/^[+-]?\d+(\.\d+)?$/.test(String(value))) return value as CedarValueJson;
  // Round and cap rather than drop, because a rule guarded by `has amount` would skip a missing value.
  const capped = Math.max(-LARGEST_DECIMAL, Math.min(Number(value), LARGEST_DECIMAL));
  return { __extn: { fn: 'decimal', arg: capped.toFixed(4) } };
}
