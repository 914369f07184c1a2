// The schema keywords that hold no other schema. One that a validator would refuse is left out, which only
// makes the schema accept more: the API still checks the request.

import { findFlaw, isLargerThan, type JsonObject } from '../../shared/json.js';
import { shorten } from '../../shared/text.js';
import { listOf, type Node } from './document.js';

const DESCRIPTION_LENGTH = 2000;
const TYPES: unknown[] = ['string', 'number', 'integer', 'boolean', 'array', 'object', 'null'];

const isExactNumber = (value: unknown): value is number =>
  typeof value === 'number' && Math.abs(value) <= Number.MAX_SAFE_INTEGER;
const isCount = (value: unknown): boolean => Number.isSafeInteger(value) && (value as number) >= 0;
const isTrue = (value: unknown): boolean => value === true;
const isSmallJson = (value: unknown): boolean =>
  !isLargerThan(value, { values: 100, characters: 1000 }) && !findFlaw(value);

export function isPattern(value: unknown): boolean {
  try {
    // Validators use the Unicode mode, which refuses some escapes of other dialects.
    return typeof value === 'string' && Boolean(new RegExp(value, 'u'));
  } catch {
    return false;
  }
}

const COPIED = Object.entries({
  format: (value: unknown) => typeof value === 'string',
  const: isSmallJson,
  default: isSmallJson,
  pattern: isPattern,
  minimum: isExactNumber,
  maximum: isExactNumber,
  exclusiveMinimum: isExactNumber,
  exclusiveMaximum: isExactNumber,
  multipleOf: (value: unknown) => isExactNumber(value) && value > 0,
  minLength: isCount,
  maxLength: isCount,
  minItems: isCount,
  maxItems: isCount,
  minProperties: isCount,
  maxProperties: isCount,
  uniqueItems: isTrue,
  deprecated: isTrue,
});

/** A summary or description, cut to a length that a model's context can afford. */
export function proseOf(value: unknown): string | undefined {
  if (typeof value !== 'string') return undefined;
  return shorten(value.trim(), DESCRIPTION_LENGTH).replaceAll('\0', '').toWellFormed() || undefined;
}

/** The keywords of an OpenAPI 3.0 or 3.1 schema in their JSON Schema 2020-12 form, apart from `nullable`. */
export function plainKeywordsOf(source: Node): JsonObject {
  // YAML reads an unquoted `null` in a list of types as the value.
  const named = Array.isArray(source.type) ? source.type.map((type) => type ?? 'null') : [source.type];
  const types = named.every((type) => TYPES.includes(type)) ? [...new Set<string>(named)] : [];
  const schema: JsonObject = {
    type: types.length > 1 ? types : types[0],
    description: proseOf(source.description ?? source.title),
    enum: enumOf(source),
  };
  for (const [keyword, isValid] of COPIED)
    if (source[keyword] !== undefined && isValid(source[keyword])) schema[keyword] = source[keyword] as never;
  if (source.exclusiveMinimum === true)
    Object.assign(schema, { exclusiveMinimum: schema.minimum, minimum: undefined });
  if (source.exclusiveMaximum === true)
    Object.assign(schema, { exclusiveMaximum: schema.maximum, maximum: undefined });
  return schema;
}

function enumOf({ enum: given, type }: Node): JsonObject[string] {
  const values = listOf(given);
  if (values.length === 0 || !values.every(isSmallJson)) return undefined;
  // An unquoted 1.0 or 007 in YAML has lost its spelling, so no text could match it.
  if (type === 'string' && values.some((value) => value !== null && typeof value !== 'string'))
    return undefined;
  return [...new Set(values.map((value) => JSON.stringify(value)))].map((text) => JSON.parse(text));
}
