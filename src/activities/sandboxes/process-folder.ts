import { existsSync, readlinkSync, statSync, symlinkSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import type { StreamName } from '../../shared/observation.js';
import { readIfExists } from '../../stores/private-file.js';
import { isRunning } from '../../stores/process-identity.js';
import type { StopReason } from './provider.js';

const TOMBSTONE = 'killed';

/**
 * What a supervisor and the worker know of one process, kept on the host. In the folder:
 * `stdout` and `stderr` grow, `stop` holds the first reason to stop, and `exit` comes last.
 *
 * The marker is a symlink, because one is created with its content in a single step. A supervisor
 * writes its pid there before it starts anything; a kill that comes first writes a tombstone.
 * Markers outlive their sandboxes.
 */
export class ProcessFolder {
  constructor(
    readonly path: string,
    readonly marker: string,
  ) {}

  file(name: StreamName | 'stop' | 'exit' | (string & {})): string {
    return join(this.path, name);
  }

  /** The supervisor's pid once it has begun; else whether a kill has ruled that out. */
  owner(): number | 'tombstone' | undefined {
    try {
      const content = readlinkSync(this.marker);
      return content === TOMBSTONE ? 'tombstone' : Number(content);
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return undefined;
      throw error;
    }
  }

  /** False if someone else was first. */
  mark(owner: number | 'tombstone'): boolean {
    return firstToCreate(() => symlinkSync(owner === 'tombstone' ? TOMBSTONE : String(owner), this.marker));
  }

  /** A full disk loses the note, and must not hold up the kill that follows. */
  noteStop(reason: StopReason): void {
    try {
      writeFileSync(this.file('stop'), reason, { flag: 'wx', mode: 0o600 });
    } catch (error) {
      if (!hasErrno(error, 'EEXIST', 'ENOSPC', 'EDQUOT')) throw error;
    }
  }

  /** The file is empty if there was no room for the reason. */
  stopReason(): StopReason | undefined {
    const reason = readIfExists(this.file('stop'))?.trim();
    return reason === '' ? 'host_disk_full' : (reason as StopReason | undefined);
  }

  exists(): boolean {
    return existsSync(this.path);
  }

  hasExit(): boolean {
    return (statSync(this.file('exit'), { throwIfNoEntry: false })?.size ?? 0) > 0;
  }

  /** A supervisor has the marker among its arguments, which tells it from a later user of its pid. */
  isSupervised(): boolean {
    const owner = this.owner();
    return typeof owner === 'number' && isRunning(owner, this.marker);
  }
}

function firstToCreate(create: () => void): boolean {
  try {
    create();
    return true;
  } catch (error) {
    if (hasErrno(error, 'EEXIST')) return false;
    throw error;
  }
}
