import { existsSync, readdirSync, readlinkSync, statSync } from 'node:fs';
import { basename, join } from 'node:path';
import { hasErrno } from '../../../shared/errors.js';
import { readState } from '../../../stores/private-file.js';

// The folder of images holds:
//   sha256-HEX/   kernel, initramfs, root.erofs, busybox and image.json
//   names/NAME    a symbolic link to one of those folders

/** A built image. Its files never change, and anyone may read them. */
export interface VmImage {
  /** `sha256:HEX`, which covers the four files and the description. */
  digest: string;
  /** The path of the kernel, an unpacked vmlinux. */
  kernel: string;
  /** The path of the initramfs, which mounts the disk named `runtime` and runs its `boot` script. */
  initramfs: string;
  /** The path of the root filesystem, in erofs. */
  root: string;
  /** The path of a static BusyBox. */
  busybox: string;
  kernelVersion: string;
  os: string;
  /** As OCI names it, such as `amd64`. */
  architecture: string;
  /** The variables that the image's programs expect. */
  env: Record<string, string>;
}

/** The content of image.json. */
export type ImageDescription = Pick<VmImage, 'kernelVersion' | 'os' | 'architecture' | 'env'>;

export interface ListedImage extends Omit<ImageDescription, 'env'> {
  digest: string;
  names: string[];
  bytes: number;
  builtAt: string;
}

const DIGEST = /^sha256:[0-9a-f]{64}$/;
export const IMAGE_NAME = /^[a-z0-9][a-z0-9._-]{0,63}$/;

export const imageFolder = (folder: string, digest: string): string => join(folder, digest.replace(':', '-'));
export const namesFolder = (folder: string): string => join(folder, 'names');

/** Finds an image by its name or by its `sha256:` digest. */
export function findImage(folder: string, reference: string): VmImage | undefined {
  const digest = IMAGE_NAME.test(reference) ? digestNamed(folder, reference) : reference;
  if (!digest || !DIGEST.test(digest)) return undefined;
  const at = (file: string): string => join(imageFolder(folder, digest), file);
  const description = readState<ImageDescription>(at('image.json'));
  const files = { kernel: at('kernel'), initramfs: at('initramfs'), root: at('root.erofs') };
  return description && { ...description, digest, ...files, busybox: at('busybox') };
}

/** Lists the images, newest first. */
export function listImages(folder: string): ListedImage[] {
  const entriesOf = (path: string): string[] => (existsSync(path) ? readdirSync(path).sort() : []);
  return entriesOf(folder)
    .flatMap((entry) => (entry.startsWith('sha256-') && findImage(folder, entry.replace('-', ':'))) || [])
    .map(({ digest, os, kernelVersion, architecture, kernel, initramfs, root, busybox }) => ({
      names: entriesOf(namesFolder(folder)).filter((name) => digestNamed(folder, name) === digest),
      ...{ digest, os, kernelVersion, architecture },
      bytes: [kernel, initramfs, root, busybox].reduce((sum, file) => sum + statSync(file).size, 0),
      builtAt: statSync(root).mtime.toISOString(),
    }))
    .sort((one, other) => other.builtAt.localeCompare(one.builtAt));
}

function digestNamed(folder: string, name: string): string | undefined {
  try {
    return basename(readlinkSync(join(namesFolder(folder), name))).replace('-', ':');
  } catch (error) {
    // EINVAL is for a file that is not a link, such as a file manager leaves.
    if (hasErrno(error, 'ENOENT', 'EINVAL')) return undefined;
    throw error;
  }
}
