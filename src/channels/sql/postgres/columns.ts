import pg from 'pg';
import { type Json, mapStrings } from '../../../shared/json.js';
import { parseExactly } from '../../../shared/network/parse-body.js';
import type { Column, SqlContext } from '../driver.js';

const {
  BOOL,
  INT2,
  INT4,
  INT8,
  OID,
  FLOAT4,
  FLOAT8,
  NUMERIC,
  JSON: JSON_TYPE,
  JSONB,
  TEXT,
} = pg.types.builtins;
const SMALL_NUMBERS = [INT2, INT4, OID, FLOAT4, FLOAT8];
const NUMBERS = [...SMALL_NUMBERS, INT8, NUMERIC];
const TEXT_ARRAY = 1009;

/** Arrays of dates, times, UUIDs and the like, whose elements stay text. */
const ARRAYS_OF_TEXT = [TEXT_ARRAY, 1003, 1014, 1015, 1016, 1115, 1182, 1185, 1231, 2951];

/** The type of the elements, by the id of each built-in array type. */
const ELEMENTS = new Map<number, number>([
  [1000, BOOL],
  [1005, INT2],
  [1007, INT4],
  [1021, FLOAT4],
  [1022, FLOAT8],
  [199, JSON_TYPE],
  [3807, JSONB],
  ...ARRAYS_OF_TEXT.map((array): [number, number] => [array, TEXT]),
]);

const splitArray = pg.types.getTypeParser(TEXT_ARRAY as never) as (text: string) => Json;

const isJson = (type: number): boolean => type === JSON_TYPE || type === JSONB;

export function columnOf({ name, dataTypeID: type }: pg.FieldDef, context: SqlContext): Column {
  return {
    name,
    kind: isJson(type) ? 'json' : NUMBERS.includes(type) ? 'number' : 'other',
    decode: (text) => decode(text, type, context),
  };
}

function decode(text: string, type: number, context: SqlContext): Json {
  if (type === BOOL) return text === 't';
  if (SMALL_NUMBERS.includes(type))
    return Number.isFinite(Number(text)) && text !== '-0' ? Number(text) : text;
  if (isJson(type)) return text === 'null' ? null : (parseExactly(text, context) ?? text);
  const element = text.startsWith('{') ? ELEMENTS.get(type) : undefined;
  return element ? mapStrings(splitArray(text), (part) => decode(part, element, context)) : text;
}
