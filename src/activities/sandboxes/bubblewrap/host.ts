import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { readIfExists } from '../../../stores/private-file.js';
import { installLine } from '../install-hint.js';
import { blocker, type Problem } from '../provider.js';
import { type Cgroup, findCgroupParent } from './cgroups.js';
import { planRootView, type RootView } from './root-view.js';
import { hasSeccompFilter } from './seccomp.js';
import { findToolchains, type Toolchains, UTILITIES } from './toolchains.js';

const OLDEST_VERSION = '0.5';
const DISABLE_USERNS_SINCE = '0.8';

export interface BubblewrapSettings {
  stateFolder: string;
  /** The unprivileged id that sandboxes run as when Writ is root. */
  hostUid: number;
  expose: string[];
  hide: string[];
  maxOutputMb: number;
}

/** What this machine lets a sandbox be. */
export interface Host {
  bwrap: string;
  version: string;
  canDisableUserns: boolean;
  /** Set when Writ is root, and so must drop to this id. */
  owner?: number;
  cgroups?: Cgroup;
  /** Whether a sandbox can get a filesystem of its own. */
  canMountImages: boolean;
  /** Keeps an empty filesystem of each size that has been used. */
  blanksFolder: string;
  /** The cores that this process may use. */
  cores: number[];
  os: string;
  toolchains: Toolchains;
  view: RootView;
}

const atLeast = (version: string, wanted: string): boolean =>
  version.localeCompare(wanted, 'en', { numeric: true }) >= 0;

const onSystemPath = (name: string): boolean => which.sync(name, { path: UTILITIES, nothrow: true }) !== null;

export async function inspectHost(settings: BubblewrapSettings): Promise<Host | Problem> {
  if (process.platform !== 'linux' || !hasSeccompFilter(process.arch)) {
    return blocker('bubblewrap sandboxes need Linux on x86-64 or arm64', 'Install and start Docker');
  }
  const bwrap = await which('bwrap', { nothrow: true });
  if (!bwrap) return blocker('bubblewrap is not installed', installLine(['bubblewrap']));
  const missing = ['nsenter', 'unshare', 'prlimit', 'taskset'].filter((name) => !onSystemPath(name));
  if (missing.length > 0) return blocker(`${missing.join(', ')} not found`, installLine(['util-linux']));
  const version = /[\d.]+/.exec((await promisify(execFile)(bwrap, ['--version'])).stdout)?.[0] ?? '0';
  if (!atLeast(version, OLDEST_VERSION)) {
    return blocker(`bubblewrap ${version} is older than ${OLDEST_VERSION}`, installLine(['bubblewrap']));
  }

  const isRoot = process.getuid?.() === 0;
  const toolchains = await findToolchains();
  return {
    bwrap,
    version,
    canDisableUserns: atLeast(version, DISABLE_USERNS_SINCE),
    owner: isRoot ? settings.hostUid : undefined,
    cgroups: findCgroupParent(),
    canMountImages: isRoot && existsSync('/dev/loop-control') && onSystemPath('mkfs.ext4'),
    blanksFolder: join(settings.stateFolder, 'blanks'),
    cores: allowedCores(),
    os: /^PRETTY_NAME="?([^"\n]*)/m.exec(readIfExists('/etc/os-release') ?? '')?.[1] ?? 'Linux',
    toolchains,
    view: planRootView({ exposed: [...toolchains.mounts, ...settings.expose], hidden: settings.hide }),
  };
}

function allowedCores(): number[] {
  const list = /^Cpus_allowed_list:\s*(\S+)/m.exec(readFileSync('/proc/self/status', 'utf8'))?.[1] ?? '0';
  return list.split(',').flatMap((range) => {
    const [first = 0, last = first] = range.split('-').map(Number);
    return Array.from({ length: last - first + 1 }, (_, step) => first + step);
  });
}

/** Why a trial sandbox did not start, as far as the kernel's settings tell. */
export function explainTrialFailure(words: string): Problem {
  const setting = (name: string): string | undefined => readIfExists(`/proc/sys/${name}`)?.trim();
  if (setting('kernel/apparmor_restrict_unprivileged_userns') === '1') {
    return blocker(
      `AppArmor keeps bubblewrap from using user namespaces, as on Ubuntu 24.04 (${words})`,
      'sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0',
    );
  }
  if (setting('kernel/unprivileged_userns_clone') === '0') {
    return blocker(
      'unprivileged user namespaces are off',
      'sudo sysctl -w kernel.unprivileged_userns_clone=1',
    );
  }
  if (setting('user/max_user_namespaces') === '0') {
    return blocker('user namespaces are off', 'sudo sysctl -w user.max_user_namespaces=15000');
  }
  return blocker(
    `a trial sandbox did not start: ${words}`,
    'Inside a container, allow it to create user namespaces; or use Docker (sandbox.provider: docker)',
  );
}

export function weakerLimits({ cgroups, canMountImages }: Host): Problem[] {
  const problems: Problem[] = [];
  if (!cgroups) {
    problems.push({
      severity: 'warning',
      message:
        'no cgroup can be made here: memory is held by a watchdog, CPU by pinning, processes by rlimit',
      remedy: 'On cgroup v2 with systemd, `writ up` asks for one by itself; on v1, run Writ as root',
    });
  }
  if (!canMountImages) {
    problems.push({
      severity: 'warning',
      message: 'disk use is held by a watchdog, which a fast writer overshoots before it is stopped',
      remedy: 'For a hard limit, run Writ as root on a host with loop devices and e2fsprogs',
    });
  }
  return problems;
}
