import { type DialectAdapter, Kysely, SqliteAdapter, type SqliteDatabase, SqliteDialect } from 'kysely';
import Libsql from 'libsql';
import type { Database, Tables } from './tables.js';

/** SQLite can roll back schema changes, which Kysely does not assume: a migration is all or nothing. */
class TransactionalDialect extends SqliteDialect {
  override createAdapter(): DialectAdapter {
    return Object.create(new SqliteAdapter(), { supportsTransactionalDdl: { value: true } });
  }
}

/** Bind only text, numbers and null: libsql aborts the process on a boolean. */
export function openSqlite(path: string): Database {
  const connection = new Libsql(path);
  connection.exec('PRAGMA busy_timeout = 10000; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL');
  return new Kysely<Tables>({
    dialect: new TransactionalDialect({ database: connection as unknown as SqliteDatabase }),
  });
}
