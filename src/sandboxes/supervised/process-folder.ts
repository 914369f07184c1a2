import { existsSync, readlinkSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import type { StreamName } from '../../shared/observation.js';
import { readIfExists } from '../../stores/private-file.js';
import { isRunning } from '../../stores/process-identity.js';
import type { StopReason } from '../process-state.js';

const TOMBSTONE = 'killed';

/**
 * What a supervisor and the worker know of one process, kept on the host. In the folder:
 * `stdout` and `stderr` grow, the symlink `stop` holds the first reason to stop, and `exit` comes last.
 * Stopping needs no free block: a short symlink takes none, and `exit.draft` keeps one for `exit`.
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

  /** Claims the process's name. False if someone else was first. */
  claim(owner: number | 'tombstone'): boolean {
    return firstToCreate(() => symlinkSync(owner === 'tombstone' ? TOMBSTONE : String(owner), this.marker));
  }

  /** A full disk may lose this record, and must not hold up the kill that follows. */
  recordStop(reason: StopReason): void {
    try {
      symlinkSync(reason, this.file('stop'));
    } catch (error) {
      if (!hasErrno(error, 'EEXIST', 'ENOSPC', 'EDQUOT')) throw error;
    }
  }

  stopReason(): StopReason | undefined {
    try {
      return readlinkSync(this.file('stop')) as StopReason;
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return undefined;
      if (!hasErrno(error, 'EINVAL')) throw error;
      // A supervisor from before an upgrade writes a file, which is empty if there was no room.
      return (readIfExists(this.file('stop'))?.trim() || 'host_disk_full') as StopReason;
    }
  }

  exists(): boolean {
    return existsSync(this.path);
  }

  hasExit(): boolean {
    return (statSync(this.file('exit'), { throwIfNoEntry: false })?.size ?? 0) > 0;
  }

  /** A supervisor has the marker among its arguments, which tells it from a later user of its pid. */
  isSupervised(owner = this.owner()): boolean {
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
