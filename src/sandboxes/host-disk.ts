import { statfsSync } from 'node:fs';
import { MiB } from '../shared/limits.js';

/**
 * With less than this free on the host, a disk watchdog stops any sandbox that grows. On a full disk, Writ
 * deletes a reserve file to make room for the ledger (see stores/ballast.ts). This floor is larger than that
 * file, so a sandbox cannot take the freed space.
 */
export const HOST_FLOOR_BYTES = 32 * MiB;

/** The free space on the filesystem that holds the folder. */
export function freeBytesAt(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}

/** The size of an ext4 image that holds `sizeMb` of files: 5% and 5 MB more, for its tables and journal. */
export const imageSizeMb = (sizeMb: number): number => sizeMb * 1.05 + 5;
