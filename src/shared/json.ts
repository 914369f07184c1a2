import { limits } from './limits.js';

export type Json = string | number | boolean | null | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json | undefined };

export function isObject(value: unknown): value is Record<string, unknown> {
  return typeof value === 'object' && value !== null && !Array.isArray(value);
}

/** For a key that came from outside, which could be `constructor`. */
export function ownValue<Value>(record: Record<string, Value>, key: string): Value | undefined {
  return Object.hasOwn(record, key) ? record[key] : undefined;
}

/** A copy as it would be stored or sent: without the fields that are undefined. */
export const asJson = (value: object): JsonObject => JSON.parse(JSON.stringify(value));

export function jsonBytes(value: unknown): number {
  return Buffer.byteLength(JSON.stringify(value) ?? '');
}

/** Rebuilds a value with every string in it replaced. */
export function mapStrings<T>(value: T, replace: (text: string) => unknown): T {
  if (typeof value === 'string') return replace(value) as T;
  if (Array.isArray(value)) return value.map((item) => mapStrings(item, replace)) as T;
  if (!isObject(value)) return value;
  const entries = Object.entries(value).map(([key, item]) => [key, mapStrings(item, replace)]);
  return Object.fromEntries(entries) as T;
}

/** The path of the first string, or key, that passes the test. */
export function findString(value: unknown, test: (text: string) => boolean): PropertyKey[] | undefined {
  if (typeof value === 'string') return test(value) ? [] : undefined;
  if (typeof value !== 'object' || value === null) return undefined;
  for (const [key, item] of Object.entries(value)) {
    const below = test(key) ? [] : findString(item, test);
    if (below) return [Array.isArray(value) ? Number(key) : key, ...below];
  }
  return undefined;
}

export interface Flaw {
  path: PropertyKey[];
  message: string;
}

/** Finds the first part that has no canonical JSON form, or that a parser would drop unseen. */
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
    return { path: path.slice(0, 4), message: `nests deeper than ${limits.nestingDepth} levels` };
  }
  for (const [key, item] of Object.entries(value)) {
    const itemPath = [...path, Array.isArray(value) ? Number(key) : key];
    if (key === '__proto__' || !key.isWellFormed()) {
      return { path: itemPath, message: 'is not allowed as a key' };
    }
    const flaw = findFlaw(item, itemPath);
    if (flaw) return flaw;
  }
  return undefined;
}
