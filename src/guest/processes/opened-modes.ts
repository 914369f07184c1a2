import { chmodSync, lstatSync, type Stats } from 'node:fs';

// An agent that is not root cannot override permissions. It owns every file, though, so it adds the permissions that
// it needs, and takes them away again.

export const PERMISSIONS = 0o7777;

interface Opened {
  /** The mode to go back to. */
  mode: number;
  openMode: number;
  holders: number;
}

/** By device and inode. The watchdog and several tools may need one entry at the same time. */
const opened = new Map<string, Opened>();

/** Returns undefined if the entry has gone or changed, as happens while a workload runs. */
export function unlessChanged<T>(use: () => T): T | undefined {
  try {
    return use();
  } catch {
    return undefined;
  }
}

export interface Hold {
  /** The entry's own mode. */
  mode: number;
  release(): void;
}

/** Gives an entry the permission `bits` until the hold is released. Returns undefined if its own mode has them. */
export function holdOpen(path: Buffer, stats: Stats, bits: number): Hold | undefined {
  const found = stats.mode & PERMISSIONS;
  if (opened.size === 0 && (found & bits) === bits) return undefined;
  const key = `${stats.dev} ${stats.ino}`;
  const entry = opened.get(key) ?? { mode: found, openMode: found, holders: 0 };
  if (found !== entry.openMode) entry.mode = found;
  if ((entry.mode & bits) === bits) return undefined;
  entry.openMode = found | bits;
  unlessChanged(() => chmodSync(path, entry.openMode));
  entry.holders++;
  opened.set(key, entry);
  return {
    mode: entry.mode,
    release() {
      if (--entry.holders > 0) return;
      opened.delete(key);
      const now = unlessChanged(() => lstatSync(path));
      // A mode that a workload or a tool has set meanwhile stays.
      if (now?.ino === stats.ino && (now.mode & PERMISSIONS) === entry.openMode)
        unlessChanged(() => chmodSync(path, entry.mode));
    },
  };
}
