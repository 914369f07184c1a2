import type { Compilable } from 'kysely';
import type { Database } from './tables.js';

/** Reads the first row that matches. */
export type PreparedRead<Row> = (...parameters: string[]) => Promise<Row | undefined>;

/**
 * Compiles a frequent read once, since building its SQL takes longer than running it. Write the query with
 * placeholder values. The returned function takes the real values, in the same order.
 */
export function prepareRead<Row>(db: Database, query: Compilable<Row>): PreparedRead<Row> {
  const compiled = query.compile();
  return async (...parameters) => (await db.executeQuery<Row>({ ...compiled, parameters })).rows[0];
}
