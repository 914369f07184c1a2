export interface RowCodec<Row, Value> {
  fromRow(row: Row): Value;
  /** A field that is given as undefined clears its column. */
  toColumns(fields: Partial<Value>): Partial<Row>;
}

/** Converts between a row, which has nulls and JSON text, and a value, which has absent fields and objects. */
export function rowCodec<Row extends object, Value extends object>(
  ...jsonColumns: (keyof Row)[]
): RowCodec<Row, Value> {
  const isJson = (column: string): boolean => jsonColumns.includes(column as keyof Row);
  return {
    // A plain loop, since every step reads its row many times.
    fromRow(row) {
      const value: Record<string, unknown> = {};
      for (const column in row)
        if (row[column] !== null)
          value[column] = isJson(column) ? JSON.parse(String(row[column])) : row[column];
      return value as Value;
    },
    toColumns: (fields) =>
      Object.fromEntries(
        Object.entries(fields).map(([column, value]) => {
          if (value === undefined) return [column, null];
          return [column, isJson(column) ? JSON.stringify(value) : value];
        }),
      ) as Partial<Row>,
  };
}
