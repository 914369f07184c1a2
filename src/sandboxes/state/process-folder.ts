import { existsSync, readlinkSync, renameSync, statSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import type { StreamName } from '../../shared/observation.js';
import { readIfExists } from '../../stores/private-file.js';
import { isRunning } from '../../stores/process-identity.js';
import type { CancelMark, StopReason } from '../process-state.js';

const TOMBSTONE = 'killed';
const AGENT_PREFIX = 'agent ';

/** Who has claimed a name: a supervisor's pid, the sandbox's agent in one of its runs, or a kill that came first. */
export type Owner = number | { bootId: string } | 'tombstone';

/**
 * The files through which the worker, and a supervisor if there is one, share a process's state. `stdout` and `stderr` grow,
 * the symlink `stop` holds the first reason to stop, and `exit` is written last. Stopping works on a full disk: a
 * short symlink takes no block, and `exit.draft` reserves a block for `exit`.
 *
 * The marker is the claim on the process's name, and outlives the sandbox. It is a symlink, because a symlink is
 * created with its content in one atomic step. It names its `Owner` before anything is started.
 */
export class ProcessFolder {
  constructor(
    readonly path: string,
    readonly marker: string,
  ) {}

  file(name: StreamName | 'stop' | 'exit' | (string & {})): string {
    return join(this.path, name);
  }

  /** Undefined if the name is unused. */
  owner(): Owner | undefined {
    try {
      const content = readlinkSync(this.marker);
      if (content.startsWith(AGENT_PREFIX)) return { bootId: content.slice(AGENT_PREFIX.length) };
      return content === TOMBSTONE ? 'tombstone' : Number(content);
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return undefined;
      throw error;
    }
  }

  /** Claims the process's name. False if someone else was first. */
  claim(owner: Exclude<Owner, number>): boolean {
    const content = owner === 'tombstone' ? TOMBSTONE : AGENT_PREFIX + owner.bootId;
    return firstToCreate(() => symlinkSync(content, this.marker));
  }

  /** Replaces the claim of a process that is known never to have started. */
  replaceWithTombstone(): void {
    const draft = this.file('tombstone');
    firstToCreate(() => symlinkSync(TOMBSTONE, draft));
    renameSync(draft, this.marker);
  }

  /**
   * Records why the process is being stopped. The first reason wins. A full disk is ignored, so that it
   * cannot prevent the kill that follows.
   */
  recordStop(reason: StopReason | CancelMark): void {
    try {
      symlinkSync(reason, this.file('stop'));
    } catch (error) {
      if (!hasErrno(error, 'EEXIST', 'ENOSPC', 'EDQUOT')) throw error;
    }
  }

  stopReason(): StopReason | CancelMark | undefined {
    try {
      return readlinkSync(this.file('stop')) as StopReason;
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return undefined;
      if (!hasErrno(error, 'EINVAL')) throw error;
      // A supervisor that an earlier release started writes a plain file, which is empty if the disk was full.
      return (readIfExists(this.file('stop'))?.trim() || 'host_disk_full') as StopReason;
    }
  }

  exists(): boolean {
    return existsSync(this.path);
  }

  hasExit(): boolean {
    return (statSync(this.file('exit'), { throwIfNoEntry: false })?.size ?? 0) > 0;
  }

  /** Whether the supervisor is alive. Its arguments include the marker's path, which rules out a reused pid. */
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
