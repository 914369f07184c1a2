// Builds the guest's disks. Only the one with Writ's own files is made anew for each run.
import { createHash } from 'node:crypto';
import { cpSync, existsSync, mkdirSync, readFileSync, realpathSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { mustRun, ROOT } from '../support/processes.js';

const CACHE = join(ROOT, '.tools/systemd-guest');
const SUITE = 'bookworm';
const PACKAGES = [
  'linux-image-cloud-amd64,initramfs-tools,udev,e2fsprogs',
  'systemd,systemd-sysv,dbus,dbus-user-session,libpam-systemd,polkitd,login,openssh-server,openssh-client',
  'bubblewrap,git,curl,ca-certificates,iproute2,procps,libstdc++6,libatomic1',
].join(',');
const PREPARE = join(ROOT, 'test/systemd/prepare-root.sh');
const NO_TIMEOUT = { timeout: 0 };

const format = (folder, image, size) =>
  mustRun(['mke2fs', '-q', '-F', '-t', 'ext4', '-d', folder, image, size], NO_TIMEOUT);

/** A folder that `fill` fills once for each `recipe`. */
async function cached(name, recipe, fill) {
  const folder = join(CACHE, `${name}-${createHash('sha256').update(recipe).digest('hex').slice(0, 12)}`);
  if (existsSync(folder)) return folder;
  console.log(`Building the guest's ${name} in ${folder} (once)`);
  const draft = `${folder}.draft`;
  // An interrupted mmdebstrap may have left the host's /proc and /dev mounted in it.
  await mustRun(['rm', '-rf', '--one-file-system', draft]);
  mkdirSync(draft, { recursive: true });
  await fill(draft);
  renameSync(draft, folder);
  return folder;
}

async function buildSystem(folder) {
  const tree = join(folder, 'tree');
  const options = ['--variant=apt', '--dpkgopt=force-unsafe-io', `--include=${PACKAGES}`];
  await mustRun(['unshare', '--mount', 'mmdebstrap', ...options, SUITE, tree], NO_TIMEOUT);
  await mustRun(['chroot', tree, 'sh', '-e'], { input: readFileSync(PREPARE) });
  for (const name of ['vmlinuz', 'initrd.img']) cpSync(realpathSync(join(tree, name)), join(folder, name));
  await format(tree, join(folder, 'root.img'), '8G');
  rmSync(tree, { recursive: true });
}

async function buildWrit(folder) {
  const tree = join(folder, 'tree');
  for (const name of ['node_modules', 'bin']) mkdirSync(join(tree, name), { recursive: true });
  for (const name of ['dist', 'examples', 'deploy', 'test/systemd', 'package.json'])
    cpSync(join(ROOT, name), join(tree, name), { recursive: true });
  cpSync(process.execPath, join(tree, 'bin/node'));
  cpSync(realpathSync(findTemporal()), join(tree, 'bin/temporal'));
  await mustRun(['chmod', '-R', 'a+rX', tree]);
  await format(tree, join(folder, 'writ.img'), '1G');
  rmSync(tree, { recursive: true });
}

export async function buildDisks(scratch) {
  const system = await cached('system', SUITE + PACKAGES + readFileSync(PREPARE), buildSystem);
  const modules = await cached('modules', readFileSync(join(ROOT, 'package-lock.json')), (folder) =>
    format(join(ROOT, 'node_modules'), join(folder, 'modules.img'), '3G'),
  );
  await buildWrit(scratch);
  return {
    kernel: join(system, 'vmlinuz'),
    initrd: join(system, 'initrd.img'),
    // In the order of the guest's /etc/fstab.
    images: [join(system, 'root.img'), join(scratch, 'writ.img'), join(modules, 'modules.img')],
  };
}
