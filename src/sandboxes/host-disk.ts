import { statfsSync } from 'node:fs';
import { MiB } from '../shared/limits.js';

/** With less than this free, a disk watchdog stops a sandbox that grows. It exceeds what the ballast gives back. */
export const HOST_FLOOR_BYTES = 32 * MiB;

/** What is free on the filesystem that holds the folder. */
export function freeBytesAt(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}
