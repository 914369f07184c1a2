import { readlinkSync, symlinkSync } from 'node:fs';
import { hasErrno } from '../../shared/errors.js';
import type { ProcessFolder } from '../state/process-folder.js';

/** A symlink, like the folder's `stop`, so that it takes no block on a full disk. */
const FILE = 'time-limit';
/** A suffix of the stored limit, which means that the limit also covers the process's children. */
const WHOLE_TREE = ' tree';

function limitOf(folder: ProcessFolder): string | undefined {
  try {
    return readlinkSync(folder.file(FILE));
  } catch (error) {
    if (hasErrno(error, 'ENOENT')) return undefined;
    throw error;
  }
}

/**
 * The worker's own deadlines for processes, in case an agent fails to enforce their time limits. A clock starts when this worker reaches
 * a process's agent, so it never runs ahead of the agent's.
 */
export class TimeLimits {
  /** By the path of the process's folder. */
  readonly #deadlines = new Map<string, number>();

  /** Keeps a process's limit for later workers. */
  record(folder: ProcessFolder, timeoutMs: number, lingers?: boolean): void {
    try {
      symlinkSync(timeoutMs + (lingers ? '' : WHOLE_TREE), folder.file(FILE));
    } catch (error) {
      if (!hasErrno(error, 'EEXIST', 'ENOSPC', 'EDQUOT')) throw error;
    }
  }

  /** Starts the clock, unless it is running or the process has no limit. */
  start(folder: ProcessFolder): void {
    if (this.#deadlines.has(folder.path)) return;
    const limit = limitOf(folder);
    if (limit) this.#deadlines.set(folder.path, performance.now() + Number.parseFloat(limit));
  }

  /** Whether the limit is only the program's, and not that of the children that it leaves running. */
  sparesChildren(folder: ProcessFolder): boolean {
    return !limitOf(folder)?.endsWith(WHOLE_TREE);
  }

  /** The next `start` counts from zero. */
  reset(folder: ProcessFolder): void {
    this.#deadlines.delete(folder.path);
  }

  isOverdue(folder: ProcessFolder, graceMs: number): boolean {
    return performance.now() > (this.#deadlines.get(folder.path) ?? Number.POSITIVE_INFINITY) + graceMs;
  }
}
