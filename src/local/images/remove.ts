import { renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { imageFolder, listImages, namesFolder } from '../../sandboxes/microvm/images/store.js';
import { WritError } from '../../shared/errors.js';
import { withImageFolder } from './folder-lock.js';
import type { Build } from './programs.js';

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
