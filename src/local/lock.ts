import { closeSync, existsSync, openSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import type { Home } from '../config/home.js';
import { hasErrno } from '../shared/errors.js';

/** Keeps each held connection from being collected, which would release its lock. */
const held = new Set<Libsql.Database>();

/**
 * Takes a lock that the kernel drops when this process dies, and gives the way to release it.
 * Node has no file locks of its own, so this borrows SQLite's.
 */
export function tryLock(home: Home, name: string): (() => void) | undefined {
  const file = join(home.run, `${name}.lock`);
  if (!existsSync(file)) closeSync(openSync(file, 'a', 0o600));
  const database = new Libsql(file);
  try {
    database.exec('PRAGMA journal_mode = MEMORY; BEGIN IMMEDIATE');
  } catch (error) {
    database.close();
    if (hasErrno(error, 'SQLITE_BUSY')) return undefined;
    throw error;
  }
  held.add(database);
  return () => {
    database.exec('ROLLBACK');
    database.close();
    held.delete(database);
  };
}
