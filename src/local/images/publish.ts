import { createHash } from 'node:crypto';
import {
  chmodSync,
  createReadStream,
  existsSync,
  readdirSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from 'node:fs';
import { basename, join } from 'node:path';
import {
  findImage,
  IMAGE_NAME,
  type ImageDescription,
  imageFolder,
  namesFolder,
  type VmImage,
} from '../../sandboxes/microvm/images/store.js';
import { WritError } from '../../shared/errors.js';
import { serializeState, syncToDisk } from '../../stores/private-file.js';

export function checkImageName(name: string): void {
  if (IMAGE_NAME.test(name)) return;
  throw new WritError(
    'invalid_request',
    `${JSON.stringify(name)} cannot name an image. Use up to 64 lowercase letters, digits, dots, hyphens and underscores, and start with a letter or a digit.`,
  );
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
