import { LRUCache } from 'lru-cache';
import { MiB } from '../../../shared/limits.js';
import { compress, decompress } from './compression.js';

export interface RowCodec<Row, Value> {
  fromRow(row: Row): Value;
  /** A field that is given as undefined clears its column. */
  toColumns(fields: Partial<Value>): Partial<Row>;
}

/** The JSON of compressed columns, by their stored text. Cached, since every step reads its row many times. */
const decompressed = new LRUCache<string, string>({
  maxSize: MiB,
  sizeCalculation: (json, stored) => json.length + stored.length,
  memoMethod: decompress,
});

/**
 * Converts between a row, which has nulls and JSON text, and a value, which has absent fields and objects.
 * `compressed` names further JSON columns, which hold objects and which no query looks into.
 */
export function rowCodec<Row extends object, Value extends object>(
  json: (keyof Row)[],
  compressed: (keyof Row)[] = [],
): RowCodec<Row, Value> {
  const decode = (column: string, stored: unknown): unknown => {
    if (compressed.includes(column as keyof Row)) return JSON.parse(decompressed.memo(String(stored)));
    return json.includes(column as keyof Row) ? JSON.parse(String(stored)) : stored;
  };
  const encode = (column: string, value: unknown): unknown => {
    if (value === undefined) return null;
    if (compressed.includes(column as keyof Row)) return compress(JSON.stringify(value));
    return json.includes(column as keyof Row) ? JSON.stringify(value) : value;
  };
  return {
    // A plain loop, since every step reads its row many times.
    fromRow(row) {
      const value: Record<string, unknown> = {};
      for (const column in row) if (row[column] !== null) value[column] = decode(column, row[column]);
      return value as Value;
    },
    toColumns: (fields) =>
      Object.fromEntries(
        Object.entries(fields).map(([column, value]) => [column, encode(column, value)]),
      ) as Partial<Row>,
  };
}
