import type { Budget } from '../../request/environment.js';
import { WritError } from '../../shared/errors.js';
import { GiB, MiB } from '../../shared/limits.js';
import type { Manifest } from '../../shared/record.js';
import { type Cgroup, CONTROLLERS, type Controller, childCgroup } from '../cgroups.js';
import type { Host } from './host.js';
import type { FilterOptions } from './seccomp.js';

export type Limits = Manifest['limits'];

/**
 * Added to a cgroup's process limit, so that bubblewrap and the launcher do not use up the workload's `pids`
 * budget.
 */
export const OWN_PROCESSES = 2;

/** The strongest mechanism that this host has for each limit. */
export function planLimits(host: Host, budget: Budget, maxOutputMb: number): Limits {
  const cgroupOf = (controller: Controller): 'cgroup-v1' | 'cgroup-v2' | undefined =>
    host.cgroups?.[controller] ? `cgroup-v${host.cgroups.version}` : undefined;
  const cpu = cgroupOf('cpu');
  return {
    cpu: cpu
      ? { value: budget.cpu, enforcedBy: cpu }
      : { value: Math.min(Math.ceil(budget.cpu), host.cores.length), enforcedBy: 'affinity' },
    memoryMb: { value: budget.memoryMb, enforcedBy: cgroupOf('memory') ?? 'watchdog' },
    pids: { value: budget.pids, enforcedBy: cgroupOf('pids') ?? 'rlimit' },
    diskMb: { value: budget.diskMb, enforcedBy: host.canMountImages ? 'filesystem' : 'watchdog' },
    outputMb: { value: maxOutputMb, enforcedBy: 'rlimit' },
  };
}

/**
 * The cgroup for one process, with exactly the controllers that `limits` names. Throws if the host has lost
 * one of them since the sandbox was created.
 */
export function cgroupFor({ cgroups }: Host, limits: Limits, name: string): Cgroup | undefined {
  const limitOf = { cpu: limits.cpu, memory: limits.memoryMb, pids: limits.pids };
  const promised = CONTROLLERS.filter((controller) => limitOf[controller].enforcedBy.startsWith('cgroup'));
  const lost = promised.filter((controller) => !cgroups?.[controller]);
  if (lost.length > 0) {
    throw new WritError(
      'provision_failed',
      `This host has lost the use of cgroups (${lost.join(', ')}). Run \`writ doctor\`.`,
    );
  }
  if (!cgroups || promised.length === 0) return undefined;
  const folders = Object.fromEntries(promised.map((controller) => [controller, cgroups[controller]]));
  return childCgroup({ version: cgroups.version, cpuacct: cgroups.cpuacct, ...folders }, name);
}

export function filterOptions({ cpu, diskMb }: Limits): FilterOptions {
  return { refuseFallocate: diskMb.enforcedBy === 'watchdog', refuseAffinity: cpu.enforcedBy === 'affinity' };
}

/**
 * The command prefix that sets rlimits. It runs inside the sandbox, where the kernel counts only the processes of
 * the sandbox's user namespace.
 */
export function rlimits({ memoryMb, pids, diskMb }: Limits): string[] {
  return [
    'prlimit',
    '--core=0',
    ...(pids.enforcedBy === 'rlimit' ? [`--nproc=${pids.value + 1}`] : []),
    // A watchdog only polls, so these two rlimits cap how far one process or file can grow between polls.
    ...(memoryMb.enforcedBy === 'watchdog' ? [`--data=${2 * memoryMb.value * MiB + 2 * GiB}`] : []),
    ...(diskMb.enforcedBy === 'watchdog' ? [`--fsize=${diskMb.value * MiB}`] : []),
  ];
}
