import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync } from 'node:fs';
import { copyFile, link, mkdtemp, open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
import { hasErrno } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { syncToDisk } from '../../stores/private-file.js';
import { agentFiles, runtimeHash } from '../agent/runtime.js';
import { joinArgv } from '../argv.js';
import { AS_OWNER } from '../bubblewrap/holder.js';
import { writeInputs } from '../bubblewrap/inputs.js';
import type { VmImage } from './images/store.js';
import type { VmHost } from './inspect-host.js';
import { runProgram } from './programs.js';

const BOOT_SCRIPT = new URL('./boot.sh', import.meta.url);
const WITH_USUAL_UMASK = ['sh', '-c', 'umask 022 && exec "$@"', 'sh'];

/** The read-only disk with the agent, this machine's Node, the image's BusyBox and the boot script. */
export const runtimeDiskOf = (folder: string, name: string): string =>
  join(folder, 'runtimes', `${name}.erofs`);

/** An erofs disk's superblock, which has its random id, lies within these first bytes. */
const DISK_HEAD_BYTES = 4096;

/** Identifies one build of a disk. Another build of the same files has them in other blocks, which a guest has cached. */
export async function layoutOf(disk: string): Promise<string | undefined> {
  if (!existsSync(disk)) return undefined;
  const file = await open(disk);
  const { buffer } = await file.read(Buffer.alloc(DISK_HEAD_BYTES)).finally(() => file.close());
  return sha256(buffer);
}

/** Makes the runtime disk for this release of Writ, unless it exists, and returns its name. */
export async function ensureRuntimeDisk(host: VmHost, folder: string, image: VmImage): Promise<string> {
  const own = createHash('sha256').update(readFileSync(image.busybox)).update(readFileSync(BOOT_SCRIPT));
  const name = runtimeHash([process.version, own.digest('hex')]);
  const disk = runtimeDiskOf(folder, name);
  if (existsSync(disk)) return name;

  mkdirSync(join(folder, 'runtimes'), { recursive: true });
  const draft = await mkdtemp(`${disk}.draft-`);
  try {
    const [tree, made] = [join(draft, 'tree'), join(draft, 'disk')];
    await install(host, tree, image);
    await runProgram(joinArgv(AS_OWNER, WITH_USUAL_UMASK, ['mkfs.erofs', '--all-root', made, tree]));
    await syncToDisk(made);
    // Another worker's build is not replaced, since its saved VMs have cached its blocks.
    await link(made, disk).catch((error) => hasErrno(error, 'EEXIST') || Promise.reject(error));
  } finally {
    await rm(draft, { recursive: true, force: true });
  }
  return name;
}

/** The agent's installer writes to `RUNTIME_FOLDER`, so it runs with `tree` mounted there. */
async function install({ bwrap }: VmHost, tree: string, image: VmImage): Promise<void> {
  const staging = join(tree, 'staging');
  await writeInputs(staging, agentFiles(['linux_x64', 'musl_x64']), undefined);
  await copyFile(image.busybox, join(staging, 'busybox'));
  await copyFile(BOOT_SCRIPT, join(tree, 'boot'));
  await runProgram(
    joinArgv(
      [bwrap, '--unshare-net'],
      readdirSync('/').flatMap((name) => ['--ro-bind-try', `/${name}`, `/${name}`]),
      ['--dev', '/dev', '--bind', tree, RUNTIME_FOLDER, ...WITH_USUAL_UMASK],
      [process.execPath, `${RUNTIME_FOLDER}/staging/install.cjs`, '--no-sync'],
    ),
  );
  await runProgram(['chmod', '755', tree]);
}
