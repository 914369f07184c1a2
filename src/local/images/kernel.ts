import { copyFileSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import { WritError } from '../../shared/errors.js';
import { APT_ADVICE, aptAccess } from './debian.js';
import { decompress } from './decompress.js';
import { makeInitramfs } from './initramfs.js';
import { type Build, bytesOf, type Program, run } from './programs.js';

/** The cloud kernel has no drivers for real hardware, so it boots sooner and holds less memory. */
const KERNEL_PACKAGE = 'linux-image-cloud-amd64';

export const KERNEL_PROGRAMS: Program[] = ['apt-get', 'dpkg-deb', 'tar', 'xz', 'zstd'];

/** Writes `kernel`, `initramfs` and `busybox` into `folder`, and returns the kernel's version. */
export async function buildKernel(build: Build, sources: string[], folder: string): Promise<string> {
  build.progress('Downloading the kernel');
  const { version, files } = await unpackPackages(build, sources);
  build.progress(`Unpacking Linux ${version}`);
  const payload = payloadOf(readFileSync(join(files, 'boot', `vmlinuz-${version}`)));
  await writeFile(join(folder, 'kernel'), decompress(bytesOf(payload), build.signal));
  const busybox = join(files, 'usr/bin/busybox');
  copyFileSync(busybox, join(folder, 'busybox'));
  await makeInitramfs(build, busybox, join(files, 'usr/lib/modules', version), join(folder, 'initramfs'));
  return version;
}

/** Downloads the kernel and BusyBox with an apt that has its own state, so that it needs no root. */
async function unpackPackages(build: Build, sources: string[]): Promise<{ version: string; files: string }> {
  const { signal } = build;
  const cwd = join(build.scratch, 'apt');
  for (const folder of ['etc/apt/preferences.d', 'var/lib/apt/lists', 'var/cache/apt'])
    mkdirSync(join(cwd, folder), { recursive: true });
  const { settings, env } = await aptAccess(build);
  const own = [
    // This keeps apt from reading the machine's settings, which it does before it reads its arguments.
    'Dir::Etc::Parts "/dev/null";',
    'Dir::Etc::Main "/dev/null";',
    'Dir::State::status "/dev/null";',
    'APT::Architecture "amd64";',
    'APT::Update::Error-Mode "any";',
    'Acquire::Languages "none";',
    'Acquire::Retries "3";',
  ];
  writeFileSync(join(cwd, 'apt.conf'), `${[...own, ...settings].join('\n')}\n`);
  writeFileSync(join(cwd, 'etc/apt/sources.list'), `${sources.join('\n')}\n`);
  const options = { signal, cwd, env: { ...env, APT_CONFIG: join(cwd, 'apt.conf') }, advice: APT_ADVICE };
  const apt = (program: string, ...args: string[]): Promise<Buffer> =>
    run([program, '-o', `Dir=${cwd}`, ...args], options);
  await apt('apt-get', 'update');
  const dependencies = String(await apt('apt-cache', 'depends', KERNEL_PACKAGE));
  const version = dependencies.match(/Depends: linux-image-(\d\S+)/)?.[1];
  if (!version) throw unexpected(`${KERNEL_PACKAGE} names no kernel`);
  await apt('apt-get', 'download', `linux-image-${version}`, 'busybox-static');
  for (const name of readdirSync(cwd))
    if (name.endsWith('.deb')) await run(['dpkg-deb', '--extract', name, 'files'], { signal, cwd });
  return { version, files: join(cwd, 'files') };
}

/**
 * Finds the compressed vmlinux in a bzImage, by the header of the x86 boot protocol. Unpacking it here saves
 * every boot from doing so.
 */
function payloadOf(image: Buffer): Buffer {
  if (image.toString('latin1', 0x202, 0x206) !== 'HdrS') throw unexpected('the kernel is not a bzImage');
  const start = (image.readUInt8(0x1f1) + 1) * 512 + image.readUInt32LE(0x248);
  // The last four bytes hold the unpacked size.
  return image.subarray(start, start + image.readUInt32LE(0x24c) - 4);
}

const unexpected = (what: string): WritError =>
  new WritError('image_build_failed', `Debian's kernel package has changed: ${what}. Upgrade Writ.`);
