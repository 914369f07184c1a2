import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { type Argv, joinArgv } from '../argv.js';
import { isWithin, SYSTEM_FOLDERS } from '../host-paths.js';
import type { JailPaths } from './hypervisor.js';
import { KVM_DEVICE, type VmHost } from './inspect-host.js';
import { type BootFiles, DISKS, type Machine } from './machine.js';

const INSIDE = '/vm';

/** The FIFOs in a VM's folder. */
export const FIFOS = ['agent.in', 'agent.out', 'control.in', 'control.out'];
/** The subfolder of a VM's folder in which the worker listens for saved memory. */
export const SOCKETS = 'sockets';
export const inJail = (name: string): string => join(INSIDE, name);

const NAMES = ['kernel', 'initramfs', 'root', 'runtime', ...DISKS, 'agent', 'control'] as const;
export const JAIL_PATHS = Object.fromEntries(NAMES.map((name) => [name, inJail(name)])) as JailPaths;

/**
 * The start of a command line that runs a hypervisor unprivileged, with no network, in a VM's folder. It sees the
 * system's programs and that VM's files. Each file is a mount of its own, so the hypervisor cannot put a link in its place.
 * bubblewrap writes the pid of the jail's first process to descriptor 3.
 */
export function jailCommand(
  { bwrap, hypervisor, owner }: VmHost,
  { accel }: Machine,
  files: BootFiles,
): Argv {
  const ownFolders = hypervisor.folders.filter(
    (path) => !SYSTEM_FOLDERS.some((folder) => isWithin(path, folder)),
  );
  const readOnly = [...SYSTEM_FOLDERS, ...ownFolders, '/etc/ld.so.cache'];
  const groups = accel === 'kvm' ? `--groups=${statSync(KVM_DEVICE).gid}` : '--clear-groups';
  return joinArgv(
    [bwrap, '--json-status-fd', '3', '--new-session', '--cap-drop', 'ALL'],
    ['--unshare-net', '--unshare-pid', '--unshare-ipc', '--unshare-uts', '--unshare-cgroup-try'],
    readOnly.filter(existsSync).flatMap((path) => ['--ro-bind', path, path]),
    ['--dev', '/dev', ...(accel === 'kvm' ? ['--dev-bind', KVM_DEVICE, KVM_DEVICE] : [])],
    ['--perms', '0755', '--dir', INSIDE, '--ro-bind', SOCKETS, inJail(SOCKETS)],
    Object.entries(files).flatMap(([name, path]) => ['--ro-bind', path, inJail(name)]),
    [...DISKS, ...FIFOS].flatMap((name) => ['--bind', name, inJail(name)]),
    ['--remount-ro', '/dev', '--remount-ro', '/', '--chdir', '/'],
    // Root makes the mounts, since only root can reach the files, and then gives up its user id.
    owner === undefined
      ? ['--unshare-user']
      : [
          ...['--cap-add', 'CAP_SETUID', '--cap-add', 'CAP_SETGID', '--cap-add', 'CAP_SETPCAP', 'setpriv'],
          ...[`--reuid=${owner}`, `--regid=${owner}`, groups, '--inh-caps=-all', '--bounding-set=-all'],
        ],
  );
}
