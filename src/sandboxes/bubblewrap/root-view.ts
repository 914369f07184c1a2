import { existsSync, lstatSync, readdirSync, readlinkSync, realpathSync } from 'node:fs';
import { NAME_SERVER } from '../../guest/network/endpoint.js';
import { parentsOf, SANDBOX_HOME, WORKSPACE } from '../../shared/fields.js';
import type { Manifest } from '../../shared/record.js';
import { codingDefaultsIn } from '../coding-defaults.js';
import { isWithin, SYSTEM_FOLDERS } from '../host-paths.js';
import { INPUTS } from '../launcher.js';
import { SANDBOX_UID } from '../sandbox-spec.js';

/**
 * Where the sandbox's holder process (see holder.ts) assembles the filesystem that each workload gets as its
 * root.
 */
export const SANDBOX_ROOT = '/pod';
export const HOSTNAME = 'writ';
export const CODING_DEFAULTS = codingDefaultsIn('/etc/writ');

/** The folders of a sandbox's data, and where each appears. */
export const WRITABLE = {
  workspace: WORKSPACE,
  home: SANDBOX_HOME,
  tmp: '/tmp',
  run: '/run',
  shm: '/dev/shm',
};

/** The parts of /etc that a sandbox sees: what programs need to run, and nothing about the host or its users. */
const ETC_NAMES =
  /^(alternatives|ld\.so\.cache|os-release|protocols|services|mime\.types|fonts|chromium\.d|matplotlibrc|terminfo|crypto-policies|java-\d+-openjdk|python3[.\d]*)$/;
const ETC_PATHS = [
  'ssl/certs',
  'ssl/openssl.cnf',
  'pki/ca-trust',
  'pki/tls/certs',
  'pki/java',
  'ca-certificates',
  // Not Maven's settings.xml, which may hold passwords.
  'maven/m2.conf',
  'maven/logging',
];
const SETTINGS_UNDER_USR = ['/usr/etc', '/usr/local/etc', '/usr/local/var'];

/** The script that a holder runs as PID 1 of a shared PID namespace. */
export const INIT = '/etc/writ/init';
// PID 1 must reap orphans, which a shell does while it waits for a child. The child blocks on a pipe that nobody
// opens. It is not `sleep`, which workloads would find with `pgrep sleep`.
const INIT_SCRIPT = 'mkfifo /tmp/idle && echo && exec >&- 2>&- && while :; do (: </tmp/idle); done\n';

/** The holder reads the files of `GENERATED_FILES` from consecutive descriptors, starting at this one. */
export const FIRST_GENERATED_FD = 4;
export const GENERATED_FILES = {
  '/etc/passwd': `writ:x:${SANDBOX_UID}:${SANDBOX_UID}::${SANDBOX_HOME}:/bin/sh\nnobody:x:65534:65534::/:/bin/false\n`,
  '/etc/group': `writ:x:${SANDBOX_UID}:\nnogroup:x:65534:\n`,
  '/etc/hosts': `127.0.0.1 localhost ${HOSTNAME}\n::1 localhost\n`,
  // With `files` last, a name is simply unknown when no name server runs. Tools would retry a temporary failure.
  '/etc/nsswitch.conf': 'passwd: files\ngroup: files\nhosts: files dns files\n',
  '/etc/resolv.conf': `nameserver ${NAME_SERVER}\n`,
  [INIT]: INIT_SCRIPT,
  ...CODING_DEFAULTS.files,
  ...CODING_DEFAULTS.wrapperFiles,
};

export interface RootViewSettings {
  /** Host paths that a sandbox sees read-only, in addition to the system folders. */
  exposed: string[];
  /** Host paths that a sandbox never sees, even inside an exposed folder. */
  hidden: string[];
}

export interface RootView {
  /** bubblewrap arguments, to run in a sandbox's folder. */
  holderArgs: string[];
  mounts: Manifest['mounts'];
}

/** Plans a sandbox's root filesystem. The root starts empty, so a sandbox sees only what is added here. */
export function planRootView({ exposed, hidden }: RootViewSettings): RootView {
  const args: string[] = [];
  const made = new Set<string>();
  const inRoot = (path: string): string => SANDBOX_ROOT + path;
  // Create parent folders with mode 0755. bubblewrap would create them accessible only to the holder's user.
  const makeParents = (path: string): void => {
    for (const parent of parentsOf(path).filter((folder) => folder && !made.has(folder))) {
      made.add(parent);
      args.push('--perms', '0755', '--dir', inRoot(parent));
    }
  };
  const mount = (flag: string, source: string, path: string): void => {
    makeParents(path);
    args.push(flag, source, inRoot(path));
  };

  args.push('--perms', '0755', '--tmpfs', SANDBOX_ROOT);
  const system = SYSTEM_FOLDERS.filter(existsSync);
  for (const path of system) {
    if (lstatSync(path).isSymbolicLink()) mount('--symlink', readlinkSync(path), path);
    else mount('--ro-bind', path, path);
    // The holder's own programs, including the bubblewrap that starts each process, also need these folders.
    args.push('--symlink', inRoot(path), path);
  }
  args.push('--symlink', inRoot('/etc'), '/etc');

  const etc = [...readdirSync('/etc').filter((name) => ETC_NAMES.test(name)), ...ETC_PATHS]
    .map((name) => `/etc/${name}`)
    .filter(existsSync);
  for (const path of etc) mount('--ro-bind', path, path);
  Object.keys(GENERATED_FILES).forEach((path, index) => {
    makeParents(path);
    const mode = path in CODING_DEFAULTS.wrapperFiles ? '0555' : '0444';
    args.push('--perms', mode, '--file', String(FIRST_GENERATED_FD + index), inRoot(path));
  });

  for (const [name, path] of Object.entries(WRITABLE)) {
    // Keep the shm folder outside the root. Each process gets a new /dev, and binds /shm to /dev/shm there.
    if (name === 'shm') args.push('--bind', `data/${name}`, '/shm');
    else mount('--bind', `data/${name}`, path);
  }
  for (const name of ['run', 'tmp']) mount('--symlink', `../${name}`, `/var/${name}`);
  const ownFolders = new Set([...made, ...Object.values(WRITABLE)]);
  const shown = exposed.filter(
    (path) => ![...system, ...exposed].some((other) => other !== path && isWithin(path, other)),
  );
  for (const path of shown) mount('--ro-bind-try', path, path);
  // The folders above a tool in a user's home can be traversed, but not listed.
  for (const folder of made) {
    if (!ownFolders.has(folder) && !['/tmp', '/run'].some((writable) => isWithin(folder, writable)))
      args.push('--chmod', '0111', inRoot(folder));
  }

  for (const path of [...SETTINGS_UNDER_USR, ...hidden]
    .filter(existsSync)
    .map((path) => realpathSync(path))) {
    if ([...system, ...shown].some((folder) => isWithin(path, folder))) {
      args.push('--tmpfs', inRoot(path), '--remount-ro', inRoot(path));
    }
  }
  for (const path of ['/proc', '/dev', '/sys', INPUTS]) args.push('--perms', '0755', '--dir', inRoot(path));
  args.push('--remount-ro', SANDBOX_ROOT);

  return {
    holderArgs: args,
    mounts: [
      ...[...system, ...etc, ...shown].map((path) => ({ path, writable: false })),
      ...Object.values(WRITABLE).map((path) => ({ path, writable: true })),
    ],
  };
}
