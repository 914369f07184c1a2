import { randomBytes } from 'node:crypto';
import { statfsSync, statSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { dirname } from 'node:path';
import { promisify } from 'node:util';
import { MiB } from '../shared/limits.js';

const BALLAST_BYTES = 16 * MiB;

/**
 * A file that reserves disk space, and is deleted when the disk is full. That makes room for the ledger to
 * accept a request that frees more space, such as destroying an environment.
 */
export class Ballast {
  constructor(
    private readonly file: string,
    /** The file is not written again while that would leave less than this free. */
    private readonly reserveBytes: number,
  ) {}

  get isDiskFull(): boolean {
    return this.#freeBytes < BALLAST_BYTES;
  }

  release(): Promise<void> {
    return rm(this.file, { force: true });
  }

  /** Writes the file if it is not there and there is ample room. */
  async replenish(): Promise<void> {
    if (statSync(this.file, { throwIfNoEntry: false })?.size === BALLAST_BYTES) return;
    if (this.#freeBytes < this.reserveBytes + 2 * BALLAST_BYTES) return;
    // Zeros would take no space on a filesystem that compresses.
    await writeFile(this.file, await promisify(randomBytes)(BALLAST_BYTES), { mode: 0o600 });
  }

  get #freeBytes(): number {
    const { bavail, bsize } = statfsSync(dirname(this.file));
    return bavail * bsize;
  }
}
