import { randomInt } from 'node:crypto';
import type { Budget } from '../../../shared/environment.js';
import { GiB, MiB } from '../../../shared/limits.js';
import type { Manifest } from '../../../shared/record.js';
import type { Host } from './host.js';
import type { FilterOptions } from './seccomp.js';

export type Limits = Manifest['limits'];

/** bubblewrap and the launcher count against a process limit, but not against the budget. */
export const OWN_PROCESSES = 2;

/** The strongest mechanism that this host has for each limit. */
export function planLimits(host: Host, budget: Budget, maxOutputMb: number): Limits {
  const cgroup = host.cgroups && (`cgroup-v${host.cgroups.version}` as const);
  return {
    cpu: cgroup
      ? { value: budget.cpu, enforcedBy: cgroup }
      : { value: Math.min(Math.ceil(budget.cpu), host.cores.length), enforcedBy: 'affinity' },
    memoryMb: { value: budget.memoryMb, enforcedBy: cgroup ?? 'watchdog' },
    pids: { value: budget.pids, enforcedBy: cgroup ?? 'rlimit' },
    diskMb: { value: budget.diskMb, enforcedBy: host.canMountImages ? 'filesystem' : 'watchdog' },
    outputMb: { value: maxOutputMb, enforcedBy: 'rlimit' },
  };
}

export function filterOptions({ cpu, diskMb }: Limits): FilterOptions {
  return { refuseFallocate: diskMb.enforcedBy === 'watchdog', refuseAffinity: cpu.enforcedBy === 'affinity' };
}

/** Goes before the command that enters the sandbox. */
export function pinning({ cpu }: Limits, cores: number[]): string[] {
  if (cpu.enforcedBy !== 'affinity') return [];
  const first = randomInt(cores.length);
  return ['taskset', '--cpu-list', [...cores, ...cores].slice(first, first + cpu.value).join(',')];
}

/** Goes inside the sandbox, where the kernel counts only the processes of its user namespace. */
export function rlimits({ memoryMb, pids, diskMb }: Limits): string[] {
  return [
    'prlimit',
    '--core=0',
    ...(pids.enforcedBy === 'rlimit' ? [`--nproc=${pids.value + 1}`] : []),
    // These two bound what one process or file can take between two looks of a watchdog.
    ...(memoryMb.enforcedBy === 'watchdog' ? [`--data=${2 * memoryMb.value * MiB + 2 * GiB}`] : []),
    ...(diskMb.enforcedBy === 'watchdog' ? [`--fsize=${diskMb.value * MiB}`] : []),
  ];
}
