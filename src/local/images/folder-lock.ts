import { mkdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { namesFolder } from '../../sandboxes/microvm/images/store.js';
import { hasErrno, messageOf, WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { tryLockFile } from '../lock.js';
import type { Build } from './programs.js';

/** Runs `work` as the only writer of the folder of images, with an empty scratch folder on the same filesystem. */
export async function withImageFolder<T>(
  folder: string,
  { signal, progress }: Partial<Build>,
  work: (scratch: string) => Promise<T>,
): Promise<T> {
  const scratch = join(folder, 'building');
  const clear = (): void => rmSync(scratch, { recursive: true, force: true, maxRetries: 5 });
  let release: (() => void) | undefined;
  try {
    mkdirSync(namesFolder(folder), { recursive: true });
    release = await poll(() => {
      const lock = tryLockFile(join(folder, 'lock'));
      if (!lock) progress?.('Waiting for another image build to end');
      return lock;
    }, signal);
    // A build that was killed has left its files.
    clear();
    mkdirSync(scratch, { mode: 0o700 });
    return await work(scratch).finally(clear);
  } catch (error) {
    if (hasErrno(error, 'ENOSPC', 'EDQUOT'))
      throw new WritError(
        'host_disk_full',
        `The disk of ${folder} is full. Free some space, then try again.`,
      );
    if (hasErrno(error, 'EACCES', 'EROFS', 'ENOTDIR', 'SQLITE_CANTOPEN'))
      throw new WritError(
        'invalid_config',
        `${messageOf(error)}. Check its permissions, and sandbox.microvm.folder in writ.yaml.`,
      );
    throw error;
  } finally {
    release?.();
  }
}
