import { Readable } from 'node:stream';
import { printedBy, type ToolRunner } from '../sandboxes/tool-run.js';
import { drain, RAW, type RawName } from '../sandboxes/transfer.js';
import type { Manifest } from '../shared/record.js';

// Where a workload can become root, the root filesystem is an overlay of the image. The overlay's upper folder, which the
// sandbox shows at /.writ-system, has the system changes: all that differs from the image, such as installed packages.

/** The upper folder, relative to the root. A snapshot has the system changes under this name. */
export const SYSTEM_ROOT = '.writ-system';

/** What a snapshot's label says of its system changes. */
export interface SystemChanges {
  /** The digest of the image that they are changes to. They fit no other. */
  image: string;
  /** The paths to remove from the image before the saved files are unpacked. */
  replaced: RawName[];
}

/**
 * Wraps a script so that it sees the writable root filesystem, without any other mount, in place of the upper folder.
 * A shell that is in the upper folder stays there.
 */
export const withBareRoot = (script: string): string =>
  `exec unshare -m sh -ec 'mount --bind / /${SYSTEM_ROOT}; ${script}' sh "$@"`;

/**
 * Prints the upper folder's paths, an empty name, and then the folders that are merged with the image's. An overlay gives
 * those one link. The other folders are new, or have taken the place of one that was removed.
 */
const LIST = `cd /${SYSTEM_ROOT} || exit
${withBareRoot(`find . -mindepth 1 -print0; printf "\\0"
  find . -mindepth 1 -type d -print0 | (cd /${SYSTEM_ROOT} && xargs -0 -r sh -c "find \\"\\$@\\" -maxdepth 0 -links 1 -print0" sh)`)}`;

/**
 * Prints one tar after another. It leaves out the overlay's whiteouts, which are character devices: `replaced` has their
 * paths. Large batches keep hard links together.
 */
export const PACK_SYSTEM = `cd / && find ${SYSTEM_ROOT} ! -type c ! -type s -print0 |
  xargs -0 -s 1000000 tar -c -f - --no-recursion`;

const hasWritableSystem = (manifest: Manifest): boolean =>
  manifest.mounts.some(({ path, writable }) => path === '/' && writable);

/** Returns undefined if the sandbox's system is still its image. */
export async function findSystemChanges(
  tools: ToolRunner,
  manifest: Manifest | undefined,
): Promise<SystemChanges | undefined> {
  if (!manifest?.image || !hasWritableSystem(manifest)) return undefined;
  const { stdout, finished } = await tools({ script: LIST, overridePermissions: true });
  const lines = (await printedBy(stdout)).toString(RAW).split('\0');
  await finished;
  const paths = lines.slice(0, lines.indexOf(''));
  if (paths.length === 0) return undefined;
  const merged = new Set(['.', ...lines.slice(paths.length)]);
  const replaced = paths.filter(
    (path) => !merged.has(path) && merged.has(path.slice(0, path.lastIndexOf('/'))),
  );
  return { image: manifest.image.digest, replaced };
}

export async function removeReplaced(tools: ToolRunner, { replaced }: SystemChanges): Promise<void> {
  const script = withBareRoot(`cd /${SYSTEM_ROOT}; xargs -0 -r rm -rf`);
  const stdin = Readable.from([Buffer.from(replaced.map((path) => `${path}\0`).join(''), RAW)]);
  await drain(await tools({ script, stdin, overridePermissions: true, job: { kind: 'remove' } }));
}

export const fitsImage = ({ image }: SystemChanges, manifest: Manifest): boolean =>
  hasWritableSystem(manifest) && manifest.image?.digest === image;
