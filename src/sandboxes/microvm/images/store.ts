import { readFileSync, readlinkSync } from 'node:fs';
import { basename, join } from 'node:path';
import { z } from 'zod';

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

const descriptionSchema = z.object({
  version: z.literal(1),
  kernelVersion: z.string(),
  os: z.string(),
  architecture: z.string(),
  env: z.record(z.string(), z.string()),
});

const DIGEST = /^sha256:[0-9a-f]{64}$/;
const NAME = /^[a-z0-9][a-z0-9._-]{0,63}$/;

/** Finds an image by its name or by its `sha256:` digest. */
export function findImage(folder: string, reference: string): VmImage | undefined {
  const digest = NAME.test(reference)
    ? ifPresent(() => basename(readlinkSync(join(folder, 'names', reference))).replace('-', ':'))
    : reference;
  if (!digest || !DIGEST.test(digest)) return undefined;
  const at = (file: string): string => join(folder, digest.replace(':', '-'), file);
  const text = ifPresent(() => readFileSync(at('image.json'), 'utf8'));
  if (text === undefined) return undefined;
  const { version: _, ...description } = descriptionSchema.parse(JSON.parse(text));
  const files = { kernel: at('kernel'), initramfs: at('initramfs'), root: at('root.erofs') };
  return { digest, ...files, busybox: at('busybox'), ...description };
}

function ifPresent<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code === 'ENOENT') return undefined;
    throw error;
  }
}
