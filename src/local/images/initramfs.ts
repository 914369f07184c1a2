import { copyFileSync, createReadStream, mkdirSync, readdirSync, symlinkSync, writeFileSync } from 'node:fs';
import { writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { decompress } from './decompress.js';
import { type Build, bytesOf, outputOf, run } from './programs.js';

/** The kernel modules that a boot needs. A module that has no file is built into the kernel. */
const MODULES = ['virtio_mmio', 'virtio_blk', 'virtio_console', 'erofs', 'ext4', 'overlay'];

/** All the rest of a boot is on the runtime disk, so that an upgrade of Writ needs no new image. */
const initScript = (modules: string[]): string => `#!/bin/sh
set -e
export PATH=/bin
mount -t proc proc /proc
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
for module in ${modules.join(' ')}; do insmod /modules/$module.ko; done
for disk in /sys/block/vd*; do
  # A serial has no newline, which read reports as a failure.
  read -r serial <$disk/serial || true
  if [ "$serial" = runtime ]; then mount -t erofs -o ro /dev/\${disk##*/} /runtime; fi
done
exec sh /runtime/boot
`;

/** Writes an uncompressed initramfs to `file`. */
export async function makeInitramfs(
  { scratch, signal }: Build,
  busybox: string,
  modulesFolder: string,
  file: string,
): Promise<void> {
  const root = join(scratch, 'initramfs');
  for (const folder of ['bin', 'dev', 'modules', 'proc', 'runtime', 'sys'])
    mkdirSync(join(root, folder), { recursive: true });
  copyFileSync(busybox, join(root, 'bin/busybox'));
  for (const applet of String(await run([busybox, '--list'], { signal })).split('\n'))
    if (applet && applet !== 'busybox') symlinkSync('busybox', join(root, 'bin', applet));
  const modules = await readModules(modulesFolder, signal);
  for (const [name, content] of modules) writeFileSync(join(root, 'modules', `${name}.ko`), content);
  writeFileSync(join(root, 'init'), initScript([...modules.keys()]), { mode: 0o755 });
  const input = bytesOf(Buffer.from(`${pathsIn(root).sort().join('\n')}\n`));
  await writeFile(
    file,
    outputOf([busybox, 'cpio', '-o', '-H', 'newc', '-R', '0:0'], { signal, input, cwd: root }),
  );
}

const pathsIn = (folder: string): string[] => readdirSync(folder, { recursive: true, encoding: 'utf8' });

/** Returns the modules by name, each after those that it depends on. */
async function readModules(folder: string, signal: AbortSignal): Promise<Map<string, Buffer>> {
  const nameOf = (path: string): string =>
    basename(path)
      .replace(/\.ko.*/, '')
      .replaceAll('-', '_');
  const files = pathsIn(folder).filter((path) => /\.ko(\.\w+)?$/.test(path));
  const modules = new Map<string, Buffer>();
  async function add(name: string): Promise<void> {
    const file = files.find((path) => nameOf(path) === name);
    if (!file || modules.has(name)) return;
    const content = await buffer(decompress(createReadStream(join(folder, file)), signal));
    const dependencies = content.toString('latin1').match(/\0depends=([\w,-]+)/)?.[1];
    for (const dependency of dependencies?.split(',') ?? []) await add(nameOf(dependency));
    modules.set(name, content);
  }
  for (const name of MODULES) await add(name);
  return modules;
}
