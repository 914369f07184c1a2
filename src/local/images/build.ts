import { createReadStream, existsSync, linkSync, mkdirSync, renameSync, statSync } from 'node:fs';
import { dirname, join } from 'node:path';
import type { VmImage } from '../../sandboxes/microvm/images/store.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { readState, syncToDisk, writeState } from '../../stores/private-file.js';
import {
  checkMirrors,
  checkPackageNames,
  DEBIAN,
  debianRoot,
  debianRootPrograms,
  KEYRING,
  type Mirrors,
  requireSubordinateIds,
  sourcesOf,
} from './debian.js';
import { EROFS_PROGRAMS, makeErofs } from './erofs.js';
import { withImageFolder } from './folder-lock.js';
import { buildKernel, KERNEL_PROGRAMS } from './kernel.js';
import { readOciImage } from './oci.js';
import { type Build, requirePrograms } from './programs.js';
import { checkImageName, publishImage } from './publish.js';
import { Spool } from './spool.js';

/** The number goes up when the initramfs changes, so that an older one is not used again. */
const KERNEL_CACHE = 'kernels/1';
const KERNEL_FILES = ['kernel', 'initramfs', 'busybox'];
const DEFAULT_ENV = { PATH: '/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin', LANG: 'C.UTF-8' };

export interface BuildOptions extends Mirrors, Partial<Pick<Build, 'signal' | 'progress'>> {
  /** The path of an OCI or `docker save` archive to take the root from. The default is Debian's packages. */
  fromOci?: string;
  /** Debian packages to install beside the usual ones. */
  packages?: string[];
  /** Whether to download the kernel even if an earlier build has. */
  updateKernel?: boolean;
}

/** Builds a microVM image in `folder`, and points `name` at it. A failed build changes no image and no name. */
export async function buildImage(folder: string, name: string, options: BuildOptions = {}): Promise<VmImage> {
  const { fromOci, packages = [], signal = new AbortController().signal, progress = () => {} } = options;
  const cache = join(folder, KERNEL_CACHE);
  const cachedVersion = (): string | undefined =>
    options.updateKernel
      ? undefined
      : readState<{ kernelVersion: string }>(join(cache, 'kernel.json'))?.kernelVersion;
  checkImageName(name);
  checkPackageNames(packages);
  checkMirrors(options);
  if (fromOci !== undefined) checkArchive(fromOci);
  checkMachine({ needsKernel: !cachedVersion(), needsDebian: fromOci === undefined });

  return withImageFolder(folder, { signal, progress }, async (scratch) => {
    const build = { scratch, signal, progress };
    const draft = join(scratch, 'image');
    mkdirSync(draft);
    const root = join(draft, 'root.erofs');
    let description = { os: DEBIAN, env: DEFAULT_ENV };
    // The steps that fail soonest come first: a bad archive, then a mirror that does not answer.
    if (fromOci !== undefined) description = await convertArchive(build, fromOci, root);
    const kernelVersion = cachedVersion() ?? (await cacheKernel(build, options, cache));
    if (fromOci === undefined) await makeErofs(build, debianRoot(build, options, packages), root);
    for (const file of KERNEL_FILES) linkSync(join(cache, file), join(draft, file));
    progress('Saving the image');
    return publishImage(
      folder,
      name,
      draft,
      { ...description, kernelVersion, architecture: 'amd64' },
      signal,
    );
  });
}

function checkArchive(path: string): void {
  let isFolder: boolean;
  try {
    isFolder = statSync(path).isDirectory();
  } catch (error) {
    throw new WritError(
      'not_found',
      `The archive cannot be read: ${messageOf(error)}. Give the path of a file, such as \`docker save IMAGE -o FILE\` writes.`,
    );
  }
  if (isFolder)
    throw new WritError(
      'invalid_request',
      `${path} is a folder. Pack it first: tar -cf image.tar -C FOLDER .`,
    );
}

function checkMachine({ needsKernel, needsDebian }: { needsKernel: boolean; needsDebian: boolean }): void {
  if (process.platform !== 'linux' || process.arch !== 'x64')
    throw new WritError(
      'feature_unavailable',
      'MicroVM images can be built and run only on Linux on x86-64. Use another sandbox provider here.',
    );
  requirePrograms(
    [
      ...EROFS_PROGRAMS,
      ...(needsKernel ? [...KERNEL_PROGRAMS, 'mmdebstrap' as const] : []),
      ...(needsDebian ? debianRootPrograms() : []),
    ],
    (needsKernel || needsDebian) && !existsSync(KEYRING) ? ['debian-archive-keyring'] : [],
  );
  if (needsDebian) requireSubordinateIds();
}

async function convertArchive(
  build: Build,
  archive: string,
  file: string,
): Promise<{ os: string; env: typeof DEFAULT_ENV }> {
  const spool = new Spool(join(build.scratch, 'spool'));
  try {
    const source = createReadStream(archive, { highWaterMark: 1 << 20, signal: build.signal });
    const { root, os, env } = await readOciImage(build, source, spool);
    build.progress('Making the root filesystem');
    await makeErofs(build, root.toTar(), file);
    return { os, env: { ...DEFAULT_ENV, ...env } };
  } finally {
    spool.close();
  }
}

async function cacheKernel(build: Build, mirrors: Mirrors, cache: string): Promise<string> {
  const draft = join(build.scratch, 'kernel');
  mkdirSync(draft);
  const kernelVersion = await buildKernel(build, await sourcesOf(build, mirrors), draft);
  for (const file of KERNEL_FILES) await syncToDisk(join(draft, file));
  writeState(join(draft, 'kernel.json'), { kernelVersion });
  mkdirSync(dirname(cache), { recursive: true });
  if (existsSync(cache)) renameSync(cache, join(build.scratch, 'replaced-kernel'));
  renameSync(draft, cache);
  return kernelVersion;
}
