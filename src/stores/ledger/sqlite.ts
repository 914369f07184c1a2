import {
  type DialectAdapter,
  Kysely,
  SqliteAdapter,
  type SqliteDatabase,
  SqliteDialect,
  type SqliteStatement,
  sql,
} from 'kysely';
import Libsql from 'libsql';
import type { Database, Tables } from './tables.js';

const STATEMENTS_KEPT = 200;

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
  // What retention or a purge deletes must not stay readable in the file.
  connection.exec('PRAGMA secure_delete = ON');
  const database = keepingStatements(connection as unknown as SqliteDatabase);
  return new Kysely<Tables>({ dialect: new TransactionalDialect({ database }) });
}

/** Empties the write-ahead log, which holds older states of each page, into the main file. */
export async function checkpointSqlite(db: Database): Promise<void> {
  await sql`PRAGMA wal_checkpoint(TRUNCATE)`.execute(db);
}

/** Kysely prepares every query anew, which costs as much as running it. */
function keepingStatements(connection: SqliteDatabase): SqliteDatabase {
  const statements = new Map<string, SqliteStatement>();
  return {
    close: () => connection.close(),
    prepare(sql) {
      if (statements.size > STATEMENTS_KEPT) statements.clear();
      const statement = statements.get(sql) ?? connection.prepare(sql);
      statements.set(sql, statement);
      return statement;
    },
  };
}
