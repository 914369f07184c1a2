import { statfsSync } from 'node:fs';
import { MiB } from '../shared/limits.js';

/**
 * With less than this free on the host, a disk watchdog stops any sandbox that grows. This is more than the space
 * that Writ frees by deleting its ballast file, so a sandbox cannot take that space.
 */
export const HOST_FLOOR_BYTES = 32 * MiB;

/** The free space on the filesystem that holds the folder. */
export function freeBytesAt(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}
