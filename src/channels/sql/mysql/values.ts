import mysql from 'mysql2';
import type { Json } from '../../../shared/json.js';
import { parseExactly } from '../../../shared/network/parse-body.js';
import type { Cell, Column, SqlContext } from '../driver.js';

const { Types, TypedParameter } = mysql;
const SMALL_NUMBERS = [
  Types.TINY,
  Types.SHORT,
  Types.INT24,
  Types.LONG,
  Types.YEAR,
  Types.FLOAT,
  Types.DOUBLE,
];
const EXACT_NUMBERS = [Types.LONGLONG, Types.DECIMAL, Types.NEWDECIMAL];
/** Enough significant digits to tell any two 32-bit floats apart. */
const FLOAT_DIGITS = 9;

export function columnOf(
  { name, columnType: type = Types.NULL, extendedFormat }: mysql.FieldPacket,
  context: SqlContext,
): Column {
  // MariaDB sends JSON as text, and marks the column.
  if (type === Types.JSON || extendedFormat === 'json')
    return {
      name,
      kind: 'json',
      decode: (text) => (text === 'null' ? null : (parseExactly(text, context) ?? text)),
    };
  if (SMALL_NUMBERS.includes(type))
    return { name, kind: 'number', decode: (text) => (Number.isFinite(Number(text)) ? Number(text) : text) };
  return { name, kind: EXACT_NUMBERS.includes(type) ? 'number' : 'other', decode: (text) => text };
}

/** Reads each value of a row as text. Bytes and bits are written as PostgreSQL writes them. */
export const asCell: mysql.TypeCast = (field, next): Cell => {
  const value = field.type === 'GEOMETRY' || field.type === 'VECTOR' ? field.buffer() : next();
  if (value === null) return null;
  if (!Buffer.isBuffer(value)) return field.type === 'FLOAT' ? shortestFloat(Number(value)) : String(value);
  const hex = value.toString('hex');
  return field.type === 'BIT' ? BigInt(`0x0${hex}`).toString(2).padStart(field.length, '0') : `\\x${hex}`;
};

/** A 32-bit 0.1 arrives as 0.10000000149011612. */
function shortestFloat(value: number): string {
  for (let digits = 1; digits <= FLOAT_DIGITS; digits++) {
    const short = Number(value.toPrecision(digits));
    if (Math.fround(short) === value) return String(short);
  }
  return String(value);
}

/** mysql2 would send every number as a double, which makes arithmetic on a DECIMAL or a BIGINT inexact. */
export function parameterOf(value: Json): unknown {
  if (typeof value === 'object') return value && JSON.stringify(value);
  if (typeof value !== 'number' || String(value).includes('e')) return value;
  return Number.isSafeInteger(value)
    ? TypedParameter.BIGINT(value)
    : TypedParameter.NEWDECIMAL(String(value));
}
