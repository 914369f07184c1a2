import { execFileSync } from 'node:child_process';
import { closeSync, mkdirSync, openSync, rmSync, statfsSync, writeSync } from 'node:fs';
import { join } from 'node:path';
import { isRoot } from './processes.js';

const MB = 1024 * 1024;

/** For `describeUnless`. */
export const smallDiskObstacle = isRoot ? undefined : 'mounting a filesystem needs root: run it with sudo';

/** A real filesystem that a test can fill to the last block. It is a tmpfs, so what it holds takes memory. */
export class SmallDisk {
  #filler;

  constructor(folder) {
    this.folder = folder;
    this.#filler = join(folder, '.filler');
  }

  /** Mounts over `folder`, hiding what is in it. */
  static mount(folder, sizeMb) {
    mkdirSync(folder, { recursive: true });
    execFileSync('mount', ['-t', 'tmpfs', '-o', `size=${sizeMb}m,mode=755`, 'small-disk', folder]);
    return new SmallDisk(folder);
  }

  get freeMb() {
    const { bavail, bsize } = statfsSync(this.folder);
    return (bavail * bsize) / MB;
  }

  /** Takes all the free space but `leaveMb`. With nothing left, every write that needs a block gets ENOSPC. */
  fill(leaveMb = 0) {
    const file = openSync(this.#filler, 'a');
    const block = Buffer.alloc(MB);
    try {
      while (leaveMb === 0 || this.freeMb > leaveMb) writeSync(file, block);
    } catch (error) {
      if (error.code !== 'ENOSPC') throw error;
    } finally {
      closeSync(file);
    }
  }

  /** Gives back what `fill` took. */
  free() {
    rmSync(this.#filler, { force: true });
  }

  /** Lazy, because a process that is still ending may have a file open. */
  unmount() {
    execFileSync('umount', ['--lazy', this.folder]);
  }
}
