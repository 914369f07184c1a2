import { isObject, type Json } from '../json.js';

/** A name and a value of a form or a query, before percent-encoding. */
export type Field = [name: string, value: string];

export const isScalar = (value: unknown): boolean => typeof value !== 'object' || value === null;

/** The entries of an object or a list. */
export const entriesOf = (value: object): [string, Json][] =>
  Object.entries(value).filter(([, item]) => item !== undefined);

/**
 * Writes nested keys in brackets, as Stripe and PHP read them: `a[b][0]=c`. Null is an empty value, and an
 * empty list or object has no field.
 */
export function bracketedFields(name: string, value: Json): Field[] {
  if (typeof value !== 'object' || value === null) return [[name, String(value ?? '')]];
  return entriesOf(value).flatMap(([key, item]) => bracketedFields(`${name}[${key}]`, item));
}

/** A list of scalars repeats its name. Any other list or object is written in brackets. */
export function formFields(name: string, value: Json): Field[] {
  const items = Array.isArray(value) && value.every(isScalar) ? value : [value];
  return items.flatMap((item) => bracketedFields(name, item));
}

/** Whether a nested key is empty or has a bracket. A server would read such a key as another structure. */
export function hasAmbiguousKey(value: unknown): boolean {
  if (Array.isArray(value)) return value.some(hasAmbiguousKey);
  return (
    isObject(value) && entriesOf(value).some(([key, item]) => /^$|[[\]]/.test(key) || hasAmbiguousKey(item))
  );
}

export const AMBIGUOUS_KEY =
  'has a nested key that is empty or holds "[" or "]", which a form or a query cannot carry';
