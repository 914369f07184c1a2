import type { RowsTouched, StatementResult } from '../driver.js';
import type { Connection } from './connection.js';

/** Objects below this id are the server's own. */
const FIRST_USER_OID = 16_384;

/** The rows that this session has inserted, updated and deleted, and not yet reported to the statistics. */
const ROWS_SO_FAR = `SELECT coalesce(pg_catalog.sum(pg_catalog.pg_stat_get_xact_tuples_inserted(oid)
    + pg_catalog.pg_stat_get_xact_tuples_updated(oid) + pg_catalog.pg_stat_get_xact_tuples_deleted(oid)), 0) AS rows,
    pg_catalog.current_setting('track_counts') AS tracked
  FROM pg_catalog.pg_class WHERE relkind IN ('r', 'm') AND oid >= ${FIRST_USER_OID}`;

/**
 * TRUNCATE, DROP and a table's rewrite remove rows uncounted, but leave an exclusive lock, even from inside a function.
 * A foreign table's rows are counted by no statistics.
 */
const UNCOUNTED = `SELECT relkind = 'f' AS "isForeign" FROM pg_catalog.pg_locks
  LEFT JOIN pg_catalog.pg_class ON oid = relation
  WHERE pid = pg_catalog.pg_backend_pid() AND locktype = 'relation'
    AND (mode = 'AccessExclusiveLock' OR (relkind = 'f' AND mode = 'RowExclusiveLock'))`;

/**
 * Counts the rows that a transaction touches, for `maxRows`. A statement's own count leaves out what a WITH, a trigger,
 * a foreign key or a function does, so the count comes from the server's statistics for the transaction.
 */
export class RowCounter {
  #before = 0;
  #reported = 0;

  constructor(private readonly connection: Connection) {}

  /** A pooled session may still hold the counts of its earlier transactions. */
  async start(): Promise<void> {
    this.#before = Number((await this.connection.queryRow(ROWS_SO_FAR)).rows);
  }

  note({ command, rowCount }: StatementResult): void {
    if (['INSERT', 'UPDATE', 'DELETE', 'MERGE'].includes(command)) this.#reported += rowCount ?? 0;
  }

  async total(): Promise<RowsTouched> {
    const { queryRow } = this.connection;
    // Deferred triggers would otherwise run at the commit, after the count.
    await queryRow('SET CONSTRAINTS ALL IMMEDIATE');
    const [{ rows, tracked }, uncounted] = await Promise.all([queryRow(ROWS_SO_FAR), queryRow(UNCOUNTED)]);
    if (tracked !== 'on') return { uncountable: 'the server has track_counts off' };
    if (uncounted.isForeign === 't') return { uncountable: 'it wrote to a foreign table' };
    if ('isForeign' in uncounted)
      return { uncountable: 'it took an exclusive lock, as TRUNCATE, DROP and most changes of schema do' };
    return Math.max(Number(rows) - this.#before, this.#reported);
  }
}
