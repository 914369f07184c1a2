import { closeSync, existsSync, openSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import type { Home } from '../config/home.js';
import { hasErrno } from '../shared/errors.js';

/**
 * Keeps a reference to every connection that holds a lock, since garbage collection would release the lock.
 */
const held = new Set<Libsql.Database>();

const lockFile = (home: Home, name: string): string => join(home.run, `${name}.lock`);

export const wasEverLocked = (home: Home, name: string): boolean => existsSync(lockFile(home, name));

/**
 * Takes a lock that the kernel drops when this process dies. Returns a function that releases it, or
 * undefined if the lock is taken. Node has no file locks, so this uses SQLite's.
 */
export function tryLock(home: Home, name: string): (() => void) | undefined {
  return tryLockFile(lockFile(home, name));
}

/** Like `tryLock`, for a file that may lie outside the home. */
export function tryLockFile(file: string): (() => void) | undefined {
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
