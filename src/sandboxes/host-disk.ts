import { statfsSync } from 'node:fs';
import { WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';

/** With less than this free, a disk watchdog stops a sandbox that grows. It exceeds what the ballast gives back. */
export const HOST_FLOOR_BYTES = 32 * MiB;

/** What is free on the filesystem that holds the folder. */
export function freeBytesAt(folder: string): number {
  const { bavail, bsize } = statfsSync(folder);
  return bavail * bsize;
}

/** For a sandbox whose own filesystem accepted writes that the host then could not store. */
export function writesLost(sandboxId: string): WritError {
  return new WritError(
    'sandbox_lost',
    `The host's disk filled under sandbox ${sandboxId}, and some of the sandbox's files were lost or damaged. Free some space, then start from the last snapshot or afresh.`,
  );
}
