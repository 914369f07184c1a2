import { limits } from './limits.js';

export type Json = string | number | boolean | null | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json | undefined };

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** Reads an own property. Use it for a key from outside, which could be `constructor`. */
export function ownValue<Value>(record: Record<string, Value>, key: string): Value | undefined {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}

/** A copy as it would be stored or sent: without the fields that are undefined. */
export const asJson = (value: object): JsonObject => JSON.parse(JSON.stringify(value));

/** Returns undefined for text that is not JSON. */
export function tryParseJson(text: string, parse: (text: string) => unknown = JSON.parse): unknown {
  try {
    return parse(text);
  } catch {
    return undefined;
  }
}

export function jsonBytes(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value) ?? '');
}

/** Rebuilds a value with every string in it replaced. */
export function mapStrings<T>(value: T, replace: (text: string) => unknown): T {
  if (typeof value === 'string') return replace(value) as T;
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, replace)) as T;
  if (!isObject(value)) return value;
  const copy: Record<string, unknown> = { ...value };
  for (const key of Object.keys(copy)) copy[key] = mapStrings(copy[key], replace);
  return copy as T;
}

type Indexed = Record<string | number, unknown>;

/** An object's keys, or a list's indexes. Indexes stay numbers, since converting them to strings is slow. */
const keysOf = (value: object): Iterable<string | number> =>
  Array.isArray(value) ? value.keys() : Object.keys(value);

/**
 * Whether the value, with all that it holds at any depth, exceeds either limit. Stops counting at the limit.
 */
export function isLargerThan(
  value: unknown,
  { values, characters = Number.POSITIVE_INFINITY }: { values: number; characters?: number },
): boolean {
  const found = [value];
  let length = 0;
  for (const one of found) {
    if (typeof one === 'string') length += one.length;
    if (typeof one !== 'object' || one === null) continue;
    for (const key of keysOf(one)) {
      if (typeof key === 'string') length += key.length;
      if (found.push((one as Indexed)[key]) > values) return true;
    }
  }
  return length > characters;
}

/** The path of the first string, or key, that passes the test. */
export function findString(value: unknown, test: (text: string) => boolean): PropertyKey[] | undefined {
  if (typeof value === 'string') return test(value) ? [] : undefined;
  if (typeof value !== 'object' || value === null) return undefined;
  for (const key of keysOf(value)) {
    const below = typeof key === 'string' && test(key) ? [] : findString((value as Indexed)[key], test);
    if (below) return [key, ...below];
  }
  return undefined;
}

/** One thing that is wrong with an input, and the path of the field. */
export interface Flaw {
  path: PropertyKey[];
  message: string;
}

/** Finds the first part that has no canonical JSON form, or that a parser would silently drop. */
export function findFlaw(value: unknown, path: PropertyKey[] = []): Flaw | undefined {
  if (typeof value === 'string' && !value.isWellFormed()) {
    return { path, message: 'holds half of a surrogate pair; send bytes as { base64 }' };
  }
  if (typeof value === 'number' && !Number.isFinite(value)) {
    return { path, message: 'must be a finite number' };
  }
  if (typeof value === 'number' && Math.abs(value) > Number.MAX_SAFE_INTEGER) {
    return { path, message: 'is too large a number to be kept exactly; put it in quotes' };
  }
  if (typeof value !== 'object' || value === null) return undefined;
  if (path.length >= limits.nestingDepth) {
    return {
      path: path.slice(0, 4),
      message: `nests deeper than ${limits.nestingDepth} levels`,
    };
  }
  for (const key of keysOf(value)) {
    if (typeof key === 'string' && (key === '__proto__' || !key.isWellFormed())) {
      return { path: [...path, key], message: 'is not allowed as a key' };
    }
    // One path array is reused for the whole walk. The walk ends at the first flaw, so that flaw can keep it.
    path.push(key);
    const flaw = findFlaw((value as Indexed)[key], path);
    if (flaw) return flaw;
    path.pop();
  }
  return undefined;
}
