import {
  type DialectAdapter,
  type Driver,
  Kysely,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
  sql,
} from 'kysely';
import { poll } from '../../../shared/poll.js';
import { LedgerUnavailable } from './outage.js';
import { LOCK_TIMEOUT_MS, SqliteDriver } from './sqlite-driver.js';
import type { Database, Tables } from './tables.js';

/**
 * Opens the SQLite ledger. Pass only text, numbers and null to a query: libsql aborts the process on a
 * boolean.
 */
export function openSqlite(path: string): Database {
  const driver: Driver = new SqliteDriver(path);
  return new Kysely<Tables>({
    dialect: {
      createDriver: () => driver,
      // Tell Kysely that SQLite can roll back schema changes, so that a migration is all or nothing.
      createAdapter: (): DialectAdapter =>
        Object.create(new SqliteAdapter(), { supportsTransactionalDdl: { value: true } }),
      createQueryCompiler: () => new SqliteQueryCompiler(),
      createIntrospector: (db) => new SqliteIntrospector(db),
    },
  });
}

/** Empties the write-ahead log, which holds older states of each page, into the main file. */
export async function checkpointSqlite(db: Database): Promise<void> {
  const deadline = Date.now() + LOCK_TIMEOUT_MS;
  await poll(async () => {
    const { rows } = await sql<{ busy: number }>`PRAGMA wal_checkpoint(TRUNCATE)`.execute(db);
    if (rows[0]?.busy === 0) return true;
    if (Date.now() < deadline) return false;
    throw new LedgerUnavailable(
      'its write-ahead log is in use',
      'Close the other program that has ledger.db open, and try again.',
    );
  });
}
