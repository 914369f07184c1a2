import { createHash } from 'node:crypto';
import {
  chmodSync,
  createReadStream,
  existsSync,
  mkdirSync,
  readdirSync,
  renameSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import {
  findImage,
  IMAGE_NAME,
  type ImageDescription,
  imageFolder,
  listImages,
  namesFolder,
  type VmImage,
} from '../../sandboxes/microvm/images/store.js';
import { hasErrno, messageOf, WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { serializeState, syncToDisk } from '../../stores/private-file.js';
import { tryLockFile } from '../lock.js';
import type { Build } from './programs.js';

export function checkImageName(name: string): void {
  if (IMAGE_NAME.test(name)) return;
  throw new WritError(
    'invalid_request',
    `${JSON.stringify(name)} cannot name an image. Use up to 64 lowercase letters, digits, dots, hyphens and underscores, and start with a letter or a digit.`,
  );
}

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

/** Moves a finished image into place, and then its name. Each takes one step, so no reader sees half of either. */
export async function publishImage(
  folder: string,
  name: string,
  draft: string,
  description: ImageDescription,
  signal: AbortSignal,
): Promise<VmImage> {
  writeFileSync(join(draft, 'image.json'), serializeState(description));
  const digest = await digestOf(draft, signal);
  for (const file of [...readdirSync(draft), '.']) {
    // QEMU may run as another user.
    chmodSync(join(draft, file), file === '.' || file === 'busybox' ? 0o755 : 0o644);
    await syncToDisk(join(draft, file));
  }
  signal.throwIfAborted();
  const destination = imageFolder(folder, digest);
  if (!existsSync(destination)) renameSync(draft, destination);
  await syncToDisk(folder);
  symlinkSync(join('..', basename(destination)), `${draft}.name`);
  renameSync(`${draft}.name`, join(namesFolder(folder), name));
  await syncToDisk(namesFolder(folder));
  return findImage(folder, digest) as VmImage;
}

/** Hashes what `sha256sum *` prints in the image's folder. */
async function digestOf(draft: string, signal: AbortSignal): Promise<string> {
  const listing = createHash('sha256');
  for (const file of readdirSync(draft).sort()) {
    const hash = createHash('sha256');
    for await (const chunk of createReadStream(join(draft, file), { highWaterMark: 1 << 20, signal }))
      hash.update(chunk);
    listing.update(`${hash.digest('hex')}  ${file}\n`);
  }
  return `sha256:${listing.digest('hex')}`;
}

interface RemoveOptions {
  /** Lists the sandboxes that run on a digest. */
  usersOf(digest: string): string[];
  /** Whether the user accepts the loss of what was saved from the image. */
  isConfirmed: boolean;
}

/** Removes an image with all its names. Given one name of several, it removes only that name. Returns the digest. */
export function removeImage(
  folder: string,
  reference: string,
  { usersOf, isConfirmed }: RemoveOptions,
  progress?: Build['progress'],
): Promise<string> {
  return withImageFolder(folder, { progress }, async (scratch) => {
    const image = listImages(folder).find(({ digest, names }) => [digest, ...names].includes(reference));
    if (!image)
      throw new WritError(
        'not_found',
        `No image is named ${JSON.stringify(reference)}. \`writ image list\` shows the names and digests.`,
      );
    const { digest, names } = image;
    const isWhole = reference === digest || names.length === 1;
    const users = isWhole ? usersOf(digest) : [];
    if (users.length > 0)
      throw new WritError(
        'image_in_use',
        `${reference} is in use by sandbox ${users.join(', ')}. Let its work end, or pause or destroy its environment, then try again.`,
      );
    if (isWhole && !isConfirmed)
      throw new WritError(
        'invalid_request',
        `Nothing was removed. Templates, snapshots and paused environments that were saved from ${reference} would lose their installed packages and their processes, and a new build cannot replace it. Confirm with --yes.`,
      );
    for (const name of isWhole ? names : [reference]) rmSync(join(namesFolder(folder), name));
    if (isWhole) renameSync(imageFolder(folder, digest), join(scratch, 'removed'));
    return digest;
  });
}
