import { execFile } from 'node:child_process';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { promisify } from 'node:util';
import which from 'which';
import { readIfExists } from '../../stores/private-file.js';
import { type Cgroup, CONTROLLERS, findCgroupParent } from '../cgroups.js';
import { blocker, type Problem } from '../diagnosis.js';
import { installLine } from '../install-hint.js';
import { missingPrograms, onSystemPath, syncOption, terminalProblem } from './programs.js';
import { planRootView, type RootView } from './root-view.js';
import { hasSeccompFilter } from './seccomp.js';
import { findToolchains, type Toolchains } from './toolchains.js';

const OLDEST_VERSION = '0.5';
const DISABLE_USERNS_SINCE = '0.8';

export interface BubblewrapSettings {
  stateFolder: string;
  /** The unprivileged id that sandboxes run as when Writ is root. */
  hostUid: number;
  /** Host paths that sandboxes see read-only, in addition to the system folders. */
  expose: string[];
  /** Host paths that sandboxes never see. */
  hide: string[];
  /** The program that redirects a sandbox's connections to the proxy. The default is `auto`. */
  redirect?: 'auto' | 'nft' | 'iptables' | 'none';
  maxOutputMb: number;
}

/** The sandbox features that this machine supports. */
export interface Host {
  bwrap: string;
  version: string;
  canDisableUserns: boolean;
  /** The unprivileged uid that sandboxes run as. Set only when Writ is root. */
  owner?: number;
  cgroups?: Cgroup;
  /** Whether a sandbox can get a filesystem of its own. */
  canMountImages: boolean;
  /** Whether a workload can be allowed to listen on ports below 1024. That needs a writable /proc/sys. */
  canOpenLowPorts: boolean;
  /** The folder that caches an empty filesystem image of each size that has been used. */
  blanksFolder: string;
  /** The cores that this process may use. */
  cores: number[];
  /** The option that makes `sync` flush only the folder that it is given. */
  syncOption: string;
  os: string;
  toolchains: Toolchains;
  /** The host folders that make up a sandbox's root filesystem. */
  view: RootView;
}

const atLeast = (version: string, wanted: string): boolean =>
  version.localeCompare(wanted, 'en', { numeric: true }) >= 0;

/** Finds out what this machine supports, or returns the problem that keeps bubblewrap from working. */
export async function inspectHost(settings: BubblewrapSettings): Promise<Host | Problem> {
  if (process.platform !== 'linux' || !hasSeccompFilter(process.arch)) {
    return blocker('bubblewrap sandboxes need Linux on x86-64 or arm64', 'Install and start Docker');
  }
  const bwrap = await which('bwrap', { nothrow: true });
  if (!bwrap) return blocker('bubblewrap is not installed', installLine(['bubblewrap']));
  const missing = missingPrograms();
  if (missing) return missing;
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
    canOpenLowPorts: true,
    blanksFolder: join(settings.stateFolder, 'blanks'),
    cores: allowedCores(),
    syncOption: await syncOption(),
    os: readIfExists('/etc/os-release')?.match(/^PRETTY_NAME="?([^"\n]*)/m)?.[1] ?? 'Linux',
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

/** The command that sets a kernel parameter permanently. `sysctl -w` would last only until the next boot. */
function sysctlCommand(name: string, value: number): string {
  const file = `/etc/sysctl.d/60-writ-${name.replace(/.*\./, '')}.conf`;
  return `echo ${name}=${value} | sudo tee ${file} && sudo sysctl -p ${file}`;
}

const kernelSetting = (name: string): string | undefined =>
  readIfExists(`/proc/sys/${name.replaceAll('.', '/')}`)?.trim();

/** Explains why a trial sandbox did not start, from its error output and the kernel's settings. */
export function explainTrialFailure(errorText: string, setting = kernelSetting): Problem {
  const message = `a trial sandbox did not start: ${errorText}`;
  const program = /([\w./-]+): (?:command )?not found|(?:execvp|failed to execute) (\S+): No such/.exec(
    errorText,
  );
  if (program) return blocker(message, `Install the package that has \`${program[1] ?? program[2]}\``);
  if (!/namespace|unshare|[ug]id.map|not permitted|bwrap: .*permission denied/i.test(errorText))
    return blocker(message, 'Fix what the error names, or use Docker (sandbox.provider: docker)');
  if (setting('kernel.apparmor_restrict_unprivileged_userns') === '1') {
    return blocker(
      `AppArmor keeps bubblewrap from using user namespaces, as on Ubuntu 24.04 (${errorText})`,
      sysctlCommand('kernel.apparmor_restrict_unprivileged_userns', 0),
    );
  }
  if (setting('kernel.unprivileged_userns_clone') === '0')
    return blocker(
      'unprivileged user namespaces are off',
      sysctlCommand('kernel.unprivileged_userns_clone', 1),
    );
  if (setting('user.max_user_namespaces') === '0')
    return blocker('user namespaces are off', sysctlCommand('user.max_user_namespaces', 15_000));
  return blocker(
    message,
    'Inside a container, allow it to create user namespaces; or use Docker (sandbox.provider: docker)',
  );
}

const WITHOUT_CONTROLLER = {
  cpu: 'CPU is held by pinning',
  memory: 'memory is held by a watchdog',
  pids: 'processes are held by rlimit',
};

function cgroupProblem(cgroups: Cgroup | undefined): Problem | undefined {
  const missing = CONTROLLERS.filter((controller) => !cgroups?.[controller]);
  if (missing.length === 0) return undefined;
  const instead = missing.map((controller) => WITHOUT_CONTROLLER[controller]).join(', ');
  if (!cgroups) {
    return {
      severity: 'warning',
      message: `no cgroup can be made here: ${instead}`,
      remedy:
        'On cgroup v2 with systemd, run `writ up` in a login session of your own, not through su or sudo -u; on v1, run Writ as root',
    };
  }
  const isUserManager = cgroups.version === 2 && process.getuid?.() !== 0;
  return {
    severity: 'warning',
    message: `cgroups here have no ${missing.join(' or ')} controller: ${instead}`,
    remedy: isUserManager
      ? `Add \`Delegate=cpu memory pids\` under [Service] with \`sudo systemctl edit user@.service\`, then reboot`
      : 'Enable it in the kernel: /proc/cgroups lists what is enabled',
  };
}

/** Warns of each limit that this host enforces more weakly than it could, and of missing terminal support. */
export function weakerLimits({ cgroups, canMountImages }: Host): Problem[] {
  const problems = [cgroupProblem(cgroups), terminalProblem()].filter((problem) => problem !== undefined);
  if (!canMountImages) {
    problems.push({
      severity: 'warning',
      message: 'disk use is held by a watchdog, which a fast writer overshoots before it is stopped',
      remedy: 'For a hard limit, run Writ as root on a host with loop devices and e2fsprogs',
    });
  }
  return problems;
}
