/** Keeps each statement under the databases' limits on bound values. */
const ROWS_PER_INSERT = 500;

export function* batchesOf<Row>(rows: Row[]): Generator<Row[]> {
  for (let start = 0; start < rows.length; start += ROWS_PER_INSERT) {
    yield rows.slice(start, start + ROWS_PER_INSERT);
  }
}
