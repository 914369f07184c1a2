import { execFileSync } from 'node:child_process';
import Libsql from 'libsql';

function connect(file: string): Libsql.Database {
  const database = new Libsql(file);
  database.exec('PRAGMA busy_timeout = 30000');
  return database;
}

/**
 * A whole copy of a database in WAL mode that another process is writing. `VACUUM INTO` would do, but this
 * SQLite refuses Temporal's schema. A reader keeps the log from being reused while the main file is copied,
 * and writers wait only while the log is.
 */
export function copySqlite(from: string, to: string): void {
  const reader = connect(from);
  const writer = connect(from);
  // Were this process to open and close the file itself, it would lose its locks on it.
  const copy = (suffix: string): unknown => execFileSync('cp', ['--', from + suffix, to + suffix]);
  try {
    reader.exec('BEGIN; SELECT count(*) FROM sqlite_master');
    copy('');
    writer.exec('BEGIN IMMEDIATE');
    copy('-wal');
  } finally {
    for (const database of [writer, reader]) {
      if (database.inTransaction) database.exec('ROLLBACK');
      database.close();
    }
  }
  emptyLogOf(to);
}

/** The write-ahead log holds older states of each page, also of what was deleted. */
export function emptyLogOf(file: string): void {
  const database = connect(file);
  database.exec('PRAGMA wal_checkpoint(TRUNCATE)');
  database.close();
}
