// Writes values in OpenAPI's parameter styles, which follow RFC 6570.

import type { Json } from '../../shared/json.js';
import {
  AMBIGUOUS_KEY,
  bracketedFields,
  entriesOf,
  type Field,
  formFields,
  hasAmbiguousKey,
  isScalar,
} from '../../shared/network/form-fields.js';
import type { Serialization, Style } from './plan.js';

type Encode = (text: string) => string;

export const verbatim: Encode = (text) => text;

/** Percent-encodes all but the unreserved characters of RFC 3986. */
export const percentEncode: Encode = (text) =>
  encodeURIComponent(text).replace(/[!'()*]/g, (mark) => `%${mark.charCodeAt(0).toString(16).toUpperCase()}`);

/** For `allowReserved`. It still encodes `&`, `;`, `=`, `+` and `#`, which would end or change the value. */
export const encodeKeepingReserved: Encode = (text) =>
  encodeURIComponent(text).replace(/%(24|2C|2F|3A|3F|40|5B|5D)/g, decodeURIComponent);

const isFlat = (value: Json): boolean => isScalar(value) || Object.values(value as object).every(isScalar);

/** The encoded parts of a value. An exploded object has a `key=value` part for each key. */
function partsOf(value: Json, explode: boolean, encode: Encode): string[] {
  if (!isFlat(value)) throw new Error('is nested, and its style can carry only one level');
  const textOf = (item: Json): string => encode(String(item ?? ''));
  if (typeof value !== 'object' || value === null) return [textOf(value)];
  if (Array.isArray(value)) return value.map(textOf);
  const pairs = entriesOf(value).map((pair) => pair.map(textOf));
  return explode ? pairs.map((pair) => pair.join('=')) : pairs.flat();
}

/** The text of a path or header parameter. */
export function expand(name: string, given: Json, how: Serialization, encode: Encode): string {
  const { style = 'simple', explode = false } = how;
  const value = how.json ? JSON.stringify(given) : given;
  const parts = partsOf(value, explode, encode);
  if (style === 'label') return `.${parts.join(explode ? '.' : ',')}`;
  if (style !== 'matrix') return parts.join(',');
  const hasOwnNames = explode && !isScalar(value) && !Array.isArray(value);
  const prefix = hasOwnNames ? ';' : `;${encode(name)}=`;
  return prefix + parts.join(explode ? prefix : ',');
}

const DELIMITERS: Partial<Record<Style, string>> = { spaceDelimited: ' ', pipeDelimited: '|' };

/** The fields of a query parameter, a cookie or a form's property. Values are encoded, and names are not. */
export function fieldsOf(name: string, given: Json, how: Serialization, encode: Encode): Field[] {
  const { style = 'form', explode = style === 'form' } = how;
  const value = how.json ? JSON.stringify(given) : given;
  if (style !== 'deepObject' && !explode) {
    const delimiter = DELIMITERS[style];
    const parts = partsOf(value, false, encode);
    return parts.length === 0 ? [] : [[name, parts.join(delimiter ? encode(delimiter) : ',')]];
  }
  const isSpread = style !== 'deepObject' && !isScalar(value) && !Array.isArray(value);
  const named: [string, Json][] = isSpread ? entriesOf(value as object) : [[name, value]];
  if (named.some(([, item]) => hasAmbiguousKey(item))) throw new Error(AMBIGUOUS_KEY);
  return named
    .flatMap(([key, item]) => (style === 'deepObject' ? bracketedFields : formFields)(key, item))
    .map(([key, text]) => [key, encode(text)]);
}
