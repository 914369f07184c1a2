import type { CedarValueJson } from '@cedar-policy/cedar-wasm/nodejs';
import { isObject } from '../shared/json.js';

/** Just within what a Cedar decimal holds. */
const LARGEST_DECIMAL = 922_337_203_685_477;

/** A key such as `__entity` would make Cedar read a caller's data as something other than data. */
function recordOf(value: object, convert: (item: unknown) => CedarValueJson): CedarValueJson {
  const present = Object.entries(value).filter(([, item]) => item !== null && item !== undefined);
  return Object.fromEntries(present.map(([key, item]) => [key.replace(/^__/, '___'), convert(item)]));
}

/** Cedar has no null and no fraction: the first is left out, and the second becomes text. A list becomes a set. */
export function asCedar(value: unknown): CedarValueJson {
  if (Array.isArray(value)) return value.filter((item) => item !== null).map(asCedar);
  if (isObject(value)) return recordOf(value, asCedar);
  return typeof value === 'number' && !Number.isSafeInteger(value)
    ? String(value)
    : (value as CedarValueJson);
}

/** The same data with each number, and each text that spells one, as a decimal. A list is keyed by position. */
export function asDecimals(value: unknown): CedarValueJson {
  if (typeof value === 'object' && value !== null) return recordOf(value, asDecimals);
  if (typeof value !== 'number' && !/^[+-]?\d+(\.\d+)?$/.test(String(value))) return value as CedarValueJson;
  // Rounded and capped, never left out: a rule that asks `has amount` would skip a missing one.
  const capped = Math.max(-LARGEST_DECIMAL, Math.min(Number(value), LARGEST_DECIMAL));
  return { __extn: { fn: 'decimal', arg: capped.toFixed(4) } };
}
