import { execFileSync } from 'node:child_process';
import Libsql from 'libsql';

function connect(file: string): Libsql.Database {
  const database = new Libsql(file);
  database.exec('PRAGMA busy_timeout = 30000');
  return database;
}

/**
 * Makes a consistent copy of a database in WAL mode that another process is writing. `VACUUM INTO` cannot be
 * used, because this SQLite build refuses Temporal's schema.
 *
 * A read transaction stays open while the main file is copied, which keeps the write-ahead log from being
 * reused. Writers are blocked only while the log itself is copied.
 */
export function copySqlite(from: string, to: string): void {
  const reader = connect(from);
  const writer = connect(from);
  // Copy in a child process: closing any descriptor of the file here would drop this process's POSIX locks.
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
  truncateWriteAheadLog(to);
}

/** Empties the write-ahead log, which holds older states of each page, including deleted data. */
export function truncateWriteAheadLog(file: string): void {
  const database = connect(file);
  database.exec('PRAGMA wal_checkpoint(TRUNCATE)');
  database.close();
}
