import { execFile } from 'node:child_process';
import { existsSync, mkdirSync, statfsSync } from 'node:fs';
import { rm } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists } from '../../stores/private-file.js';
import { isRunning, signalProcess } from '../../stores/process-identity.js';
import { launchDetached } from '../supervised/spawner.js';
import type { Host } from './host.js';
import { GENERATED_ETC, POD_ROOT } from './root-view.js';
import { UTILITIES } from './toolchains.js';

const HOLD_SCRIPT = fileURLToPath(new URL('./hold.sh', import.meta.url));

/** Lets an ordinary user reach files of its own whose permissions a workload has taken away. */
export const AS_OWNER = process.getuid?.() === 0 ? [] : ['unshare', '--user', '--map-root-user'];

/** Paths in the holder's view. No workload sees them. */
export const HOLDER_BWRAP = '/bwrap';
export const HOLDER_INPUTS = '/inputs';

export interface Holding {
  /** With it, the data gets a filesystem of that size. */
  diskMb?: number;
  /** The holder whose network it joins. */
  networkPid?: number;
}

/** The start of a command line that runs a program in a holder's network. */
export function inNetworkOf(host: Host, holderPid: number): string[] {
  const asUser = host.owner === undefined ? ['--user', '--preserve-credentials'] : [];
  return ['nsenter', '--target', String(holderPid), '--net', ...asUser];
}

/** An idle process that keeps a sandbox's mounts and network alive for others to join. */
export class Holder {
  constructor(private readonly folder: string) {}

  /** Undefined if it is not running, as after a reboot. */
  pid(): number | undefined {
    const pid = reportedPid(readIfExists(this.#statusFile));
    // Only this sandbox's holder has a folder of this name in its root.
    return pid && existsSync(`/proc/${pid}/root/${this.#tag}`) ? pid : undefined;
  }

  /** A link to the data that the sandbox's own lies over. */
  get baseLink(): string {
    return join(this.folder, 'base');
  }

  async start(host: Host, { diskMb, networkPid }: Holding = {}): Promise<number> {
    const isRoot = host.owner !== undefined;
    const hasBase = existsSync(this.baseLink);
    mkdirSync(join(this.folder, 'data'), { recursive: true, mode: 0o700 });
    mkdirSync(join(this.folder, 'inputs'), { recursive: true, mode: 0o700 });
    // A network can be joined only from the user namespace that owns it.
    const ownNetwork = ['--unshare-net', ...(isRoot ? [] : ['--unshare-user', '--uid', '0', '--gid', '0'])];
    const argv = [
      networkPid ? inNetworkOf(host, networkPid) : [],
      diskMb || hasBase ? ['unshare', '--mount', ...(isRoot ? [] : ['--map-root-user'])] : [],
      ['sh', HOLD_SCRIPT, host.bwrap, '--json-status-fd', '3'],
      networkPid ? [] : ownNetwork,
      host.view.holderArgs,
      // The kernel mounts a new /proc only where a whole one is already in view.
      ['--bind', '/proc', '/proc', '--dev', '/dev', '--dir', '/tmp', '--dir', `/${this.#tag}`],
      ['--ro-bind', host.bwrap, HOLDER_BWRAP, '--ro-bind', 'inputs', HOLDER_INPUTS],
      ['--cap-drop', 'ALL', '--chdir', '/', 'sh', '-c', 'echo && exec sleep infinity >&- 2>&-', this.#tag],
    ].flat();
    const etc = Object.values(GENERATED_ETC).map((text) => ({ text }));
    const complaint = await launchDetached({
      argv,
      cwd: this.folder,
      env: {
        PATH: UTILITIES,
        OWNER: host.owner?.toString(),
        // Only root's kind lets a folder of the base be renamed.
        OVERLAY: hasBase ? (isRoot ? 'redirect_dir=on' : 'userxattr') : undefined,
        BLANK: diskMb ? join(host.blanksFolder, `${diskMb}-${host.owner}.img`) : undefined,
        // The filesystem's own tables and journal come on top of the budget.
        IMAGE_KB: diskMb ? String(Math.ceil(diskMb * 1024 * 1.05) + 5 * 1024) : undefined,
      },
      descriptors: ['pipe', 'pipe', { file: this.#statusFile, flags: 'w' }, ...etc],
    });
    const pid = this.pid();
    if (pid) return pid;
    throw new WritError('provision_failed', oneLine(complaint, 600));
  }

  /** Resolves once its mounts are gone. */
  async stop(): Promise<void> {
    const pid = reportedPid(readIfExists(this.#statusFile));
    // One that is still setting up has the tag in its command line, not yet in its root.
    if (!pid || !(this.pid() || isRunning(pid, this.#tag))) return;
    signalProcess(pid, 'SIGKILL');
    await poll(() => !this.pid() && !isRunning(pid, this.#tag));
  }

  /** Stops it, and removes its folder. */
  async remove(): Promise<void> {
    await this.stop();
    // Node cannot remove a tree that is deeper than a path may be long, or that is locked.
    await rm(this.folder, { recursive: true, force: true }).catch(() => {
      const [program = '', ...args] = [...AS_OWNER, 'rm', '-rf', this.folder];
      return promisify(execFile)(program, args);
    });
  }

  /** The state of the sandbox's own filesystem. */
  disk(): { usedBytes: number; freeBytes: number; freeInodes: number } | undefined {
    const pid = this.pid();
    if (!pid) return undefined;
    const { blocks, bfree, bavail, bsize, ffree } = statfsSync(`/proc/${pid}/root${POD_ROOT}/tmp`);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize, freeInodes: ffree };
  }

  get #tag(): string {
    return `sandbox-${basename(this.folder)}`;
  }

  get #statusFile(): string {
    return join(this.folder, 'holder.status');
  }
}

/** The first process of a sandbox, from what bubblewrap wrote to --json-status-fd. */
export function reportedPid(status: string | undefined): number | undefined {
  return Number(/"child-pid": (\d+),/.exec(status ?? '')?.[1]) || undefined;
}
