import { existsSync, mkdirSync, statfsSync, symlinkSync, writeFileSync } from 'node:fs';
import { basename, join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { oneLine } from '../../shared/text.js';
import { readIfExists } from '../../stores/private-file.js';
import { isRunning, signalProcess } from '../../stores/process-identity.js';
import { type Argv, joinArgv } from '../argv.js';
import { imageSizeMb } from '../host-disk.js';
import { UTILITIES } from '../host-paths.js';
import type { SharedFolder } from '../sandbox-spec.js';
import { launchDetached } from '../supervised/spawner.js';
import type { Host } from './host.js';
import { FIRST_GENERATED_FD, GENERATED_FILES, INIT, SANDBOX_ROOT } from './root-view.js';
import type { SharedNamespace } from './shared-tree.js';

const HOLD_SCRIPT = fileURLToPath(new URL('./hold.sh', import.meta.url));

/**
 * A command prefix that lets an ordinary user access its own files after a workload has removed their permissions.
 */
export const AS_OWNER = process.getuid?.() === 0 ? [] : ['unshare', '--user', '--map-root-user'];

/** Paths in the holder's mount namespace. No workload sees them. */
export const HOLDER_BWRAP = '/bwrap';
export const HOLDER_INPUTS = '/inputs';
export const HOLDER_PROC = '/shared-proc';

/** Each network namespace has its own value. With 0, a workload can listen on ports such as 80 and 443. */
export const LOWEST_PORT_SETTING = '/proc/sys/net/ipv4/ip_unprivileged_port_start';

export interface HolderOptions {
  /** If set, the sandbox's data gets a filesystem of this size. */
  diskMb?: number;
  /** The pid of another holder, whose network namespace this holder joins. */
  networkPid?: number;
  /** Set if the lower layers are another sandbox's folders. `borrowFolders` returns the value. */
  lender?: { mountsPid?: number };
  /** The holder is for a warm sandbox: its folder may be renamed, and it ends with the worker until `outliveWorker`. */
  isWarm?: boolean;
}

const KEEP_MARKER = '/keep';
const IDLE = 'exec sleep infinity >&- 2>&-';
/** `read` returns when the worker has gone, since that closes the holder's stdin. */
const IDLE_IF_KEPT = `exec >&- 2>&- && ! read -r _ && [ -e ${KEEP_MARKER} ] && ${IDLE}`;

/** The start of a command line that runs a program in a holder's network. */
export function inNetworkOf(host: Host, holderPid: number): Argv {
  return inNamespaceOf(host, holderPid, '--net');
}

function inNamespaceOf(host: Host, pid: number, namespace: '--net' | '--mount'): Argv {
  const asUser = host.owner === undefined ? ['--user', '--preserve-credentials'] : [];
  return ['nsenter', '--target', String(pid), namespace, ...asUser];
}

/**
 * An idle process that keeps a sandbox's mount and network namespaces alive for the sandbox's processes to join,
 * like a Kubernetes pod's pause container.
 */
export class Holder {
  #tag?: string;

  constructor(private readonly folder: string) {}

  /** Returns undefined if the holder is not running, as after a reboot. */
  pid(): number | undefined {
    const pid = reportedPid(readIfExists(this.#statusFile));
    // The pid may have been reused. Only this sandbox's holder has a folder of this name in its root.
    return pid && existsSync(`/proc/${pid}/root/${this.tag}`) ? pid : undefined;
  }

  /** Holds the lower layers of the sandbox's overlay mounts: a symlink to a base, or a folder of symlinks. */
  get baseLink(): string {
    return join(this.folder, 'base');
  }

  /** Makes every later `start` give the holder a PID namespace, which the sandbox's processes can share. */
  enablePidSharing(): void {
    writeFileSync(this.#sharesPidsFile, '');
  }

  /** The PID namespace of the running holder `pid`, if it has one. */
  sharedNamespace(host: Host, pid: number): SharedNamespace | undefined {
    if (!existsSync(this.#sharesPidsFile)) return undefined;
    return {
      // The path leads through the tag, so that it stops existing if the pid is reused.
      proc: `/proc/${pid}/root/${this.tag}/..${HOLDER_PROC}`,
      enter: [...inNetworkOf(host, pid), '--pid', '--no-fork'],
    };
  }

  /** Makes folders of another sandbox, whose holder has the pid `otherPid`, the lower layers of this one's overlays. */
  borrowFolders(other: Holder, otherPid: number, folders: SharedFolder[]): HolderOptions['lender'] {
    mkdirSync(this.baseLink);
    for (const name of folders) symlinkSync(join(other.folder, 'data', name), join(this.baseLink, name));
    if (!existsSync(other.baseLink) && !existsSync(join(other.folder, 'disk.img'))) return {};
    // A disk image or an overlay is mounted only in the namespace where hold.sh ran. The holder's parent,
    // bubblewrap itself, is still in that namespace.
    const mountsPid = Number(readIfExists(`/proc/${otherPid}/status`)?.match(/^PPid:\s*(\d+)/m)?.[1]);
    if (!isRunning(mountsPid, other.tag)) throw new Error('No process has the mounts of the sandbox');
    return { mountsPid };
  }

  /** Starts the holder process, and returns its pid. */
  async start(host: Host, { diskMb, networkPid, lender, isWarm }: HolderOptions = {}): Promise<number> {
    if (isWarm) writeFileSync(this.#tagFile, this.tag);
    const isRoot = host.owner !== undefined;
    const hasBase = existsSync(this.baseLink);
    const sharesPids = existsSync(this.#sharesPidsFile);
    mkdirSync(join(this.folder, 'data'), { recursive: true, mode: 0o700 });
    mkdirSync(join(this.folder, 'inputs'), { recursive: true, mode: 0o700 });
    // A network namespace can be joined only from the user namespace that owns it. So a holder that Writ
    // starts without root gets a user namespace too, which `inNetworkOf` enters.
    const ownNetwork = ['--unshare-net', ...(isRoot ? [] : ['--unshare-user', '--uid', '0', '--gid', '0'])];
    const opensLowPorts = host.canOpenLowPorts && !networkPid;
    const generated = [...Object.values(GENERATED_FILES), ...(opensLowPorts ? ['0'] : [])].map((text) => ({
      text,
    }));
    const mayMount = isRoot || networkPid || lender?.mountsPid;
    // Only `redirect_dir` lets a folder of the lower layer be renamed, and that option needs root. `volatile`
    // skips every sync, which a throwaway copy does not need.
    const overlayOptions = [isRoot ? 'redirect_dir=on' : 'userxattr', ...(lender ? ['volatile'] : [])];
    const argv = joinArgv(
      lender?.mountsPid ? inNamespaceOf(host, lender.mountsPid, '--mount') : [],
      networkPid ? inNetworkOf(host, networkPid) : [],
      diskMb || hasBase ? ['unshare', '--mount', ...(mayMount ? [] : ['--map-root-user'])] : [],
      ['sh', HOLD_SCRIPT, host.bwrap, '--json-status-fd', '3'],
      networkPid ? [] : ownNetwork,
      host.view.holderArgs,
      // The kernel allows a new /proc mount only where a complete /proc is already visible.
      ['--bind', '/proc', '/proc', '--dev', '/dev', '--dir', '/tmp', '--dir', `/${this.tag}`],
      opensLowPorts ? ['--file', String(FIRST_GENERATED_FD + generated.length - 1), LOWEST_PORT_SETTING] : [],
      ['--ro-bind', host.bwrap, HOLDER_BWRAP, '--ro-bind', 'inputs', HOLDER_INPUTS],
      sharesPids ? ['--unshare-pid', '--as-pid-1', '--proc', HOLDER_PROC] : [],
      ['--cap-drop', 'ALL', '--chdir', '/', 'sh'],
      sharesPids ? [INIT] : ['-c', `echo && ${isWarm ? IDLE_IF_KEPT : IDLE}`],
      [this.tag],
    );
    const errorText = await launchDetached({
      argv,
      cwd: this.folder,
      env: {
        PATH: UTILITIES,
        OWNER: host.owner?.toString(),
        FOLDER: this.folder,
        OVERLAY: hasBase ? overlayOptions.join(',') : undefined,
        BLANK: diskMb ? join(host.blanksFolder, `${diskMb}-${host.owner}.img`) : undefined,
        IMAGE_KB: diskMb ? String(Math.ceil(imageSizeMb(diskMb) * 1024)) : undefined,
      },
      keepsStdin: isWarm,
      descriptors: ['pipe', 'pipe', { file: this.#statusFile, flags: 'w' }, ...generated],
    });
    const pid = this.pid();
    if (pid) return pid;
    throw new WritError('provision_failed', oneLine(errorText, 600));
  }

  /** Lets the holder of a warm sandbox outlive the worker, as every other holder does. */
  outliveWorker(): void {
    const pid = this.pid();
    // The path leads through the tag, so that it stops existing if the pid is reused.
    if (pid) writeFileSync(`/proc/${pid}/root/${this.tag}/..${KEEP_MARKER}`, '');
  }

  /** Kills the holder, and resolves once its mounts are gone. */
  async stop(): Promise<void> {
    const pid = reportedPid(readIfExists(this.#statusFile));
    // A holder that is still starting has the tag in its command line, but not yet in its root.
    if (!pid || !(this.pid() || isRunning(pid, this.tag))) return;
    signalProcess(pid, 'SIGKILL');
    await poll(() => !this.pid() && !isRunning(pid, this.tag));
  }

  /** Stops the holder, and removes the sandbox's folder. */
  async remove(): Promise<void> {
    await this.stop();
    // Use `rm -rf`, not Node's `rm`, which rejects on a tree deeper than PATH_MAX or without permissions but
    // goes on deleting in the background. It would delete files of the next sandbox with this id.
    const removeWith = (prefix: string[]): Promise<string> =>
      launchDetached({
        argv: joinArgv(prefix, ['rm', '-rf', this.folder]),
        cwd: '/',
        env: { PATH: UTILITIES },
        descriptors: ['pipe', 'pipe'],
      });
    let errorText = await removeWith([]);
    // Retry with `AS_OWNER`, in case the workload removed the permissions of a folder.
    if (errorText) errorText = await removeWith(AS_OWNER);
    if (existsSync(this.folder))
      throw new Error(`A sandbox could not be removed: ${oneLine(errorText, 400)}`);
  }

  /** The usage of the sandbox's own filesystem. */
  disk(): { usedBytes: number; freeBytes: number; freeInodes: number } | undefined {
    const pid = this.pid();
    if (!pid) return undefined;
    const { blocks, bfree, bavail, bsize, ffree } = statfsSync(`/proc/${pid}/root${SANDBOX_ROOT}/tmp`);
    return { usedBytes: (blocks - bfree) * bsize, freeBytes: bavail * bsize, freeInodes: ffree };
  }

  /** Identifies the holder, in its command line and as a folder in its root. A warm sandbox keeps its first tag. */
  get tag(): string {
    // The file can be empty after a power cut.
    this.#tag ??= readIfExists(this.#tagFile) || `sandbox-${basename(this.folder)}`;
    return this.#tag;
  }

  get #tagFile(): string {
    return join(this.folder, 'tag');
  }

  get #sharesPidsFile(): string {
    return join(this.folder, 'shares-pids');
  }

  get #statusFile(): string {
    return join(this.folder, 'holder.status');
  }
}

/** Reads the pid of a sandbox's first process from what bubblewrap wrote to --json-status-fd. */
export function reportedPid(status: string | undefined): number | undefined {
  return Number(status?.match(/"child-pid": (\d+),/)?.[1]) || undefined;
}
