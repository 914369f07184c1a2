import { createHash } from 'node:crypto';
import { existsSync, mkdirSync, readdirSync, readFileSync, renameSync } from 'node:fs';
import { copyFile, mkdtemp, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { RUNTIME_FOLDER } from '../../guest/protocol/messages.js';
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
    renameSync(made, disk);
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
