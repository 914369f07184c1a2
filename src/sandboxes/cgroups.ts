import { randomUUID } from 'node:crypto';
import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasErrno } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import { readIfExists } from '../stores/private-file.js';

const CPU_PERIOD_US = 100_000;
/** In cgroup v2 a group with children may hold no processes, so Writ's own processes move to this child. */
const STACK_GROUP = 'stack';
const MOVE_ATTEMPTS = 10;
const TRIAL_LIMITS = { cpu: 1, memoryMb: 64, pids: 8 };

export interface CgroupLimits {
  cpu: number;
  memoryMb: number;
  pids: number;
}

export const CONTROLLERS = ['cpu', 'memory', 'pids'] as const;
export type Controller = (typeof CONTROLLERS)[number];

/**
 * One process's cgroups: a folder for each controller that the host offers. This is stored in the process's
 * folder, so that a later worker can read and remove the cgroups.
 */
export interface Cgroup extends Partial<Record<Controller | 'cpuacct', string>> {
  version: 1 | 2;
}

export interface CgroupReadings {
  outOfMemory: boolean;
  cpuMs?: number;
  peakMemoryBytes?: number;
}

/** Finds the cgroups under which this process may create children. Returns undefined if there are none. */
export function findCgroupParent(proc = '/proc/self'): Cgroup | undefined {
  const mounts = readFileSync(join(proc, 'mountinfo'), 'utf8')
    .split('\n')
    .map((line) => line.split(' '));
  const memberships = readFileSync(join(proc, 'cgroup'), 'utf8')
    .split('\n')
    .map((line) => line.split(':'));
  const locate = (controller: string): string | undefined => {
    const own = memberships
      .find(([, names]) => names?.split(',').includes(controller))
      ?.slice(2)
      .join(':');
    const [, , , root, mountPoint] =
      mounts.find((fields) =>
        controller === ''
          ? fields.at(-3) === 'cgroup2'
          : fields.at(-3) === 'cgroup' && fields.at(-1)?.split(',').includes(controller),
      ) ?? [];
    return root && mountPoint && own?.startsWith(root) ? join(mountPoint, own.slice(root.length)) : undefined;
  };
  const unified = locate('');
  return (
    usableControllers(1, locate) ?? (unified ? unlessRefused(() => enableControllers(unified)) : undefined)
  );
}

/** Tries each controller separately, and keeps those that work, so that a missing one does not disable the others. */
function usableControllers(
  version: 1 | 2,
  locate: (controller: string) => string | undefined,
): Cgroup | undefined {
  const parent: Cgroup = { version };
  for (const controller of [...CONTROLLERS, 'cpuacct'] as const) {
    const folder = locate(controller);
    if (!folder) continue;
    const trial = childCgroup({ version, [controller]: folder }, `writ-trial-${randomUUID()}`);
    parent[controller] = unlessRefused(() => {
      createCgroup(trial, TRIAL_LIMITS);
      return folder;
    });
    unlessRefused(() => removeCgroup(trial));
  }
  return CONTROLLERS.some((controller) => parent[controller]) ? parent : undefined;
}

function unlessRefused<T>(work: () => T): T | undefined {
  try {
    return work();
  } catch (error) {
    if (hasErrno(error, 'EACCES', 'EPERM', 'EROFS', 'ENOENT', 'EBUSY', 'ENOTSUP', 'EINVAL')) return undefined;
    throw error;
  }
}

function enableControllers(own: string): Cgroup | undefined {
  const parent = basename(own) === STACK_GROUP ? dirname(own) : own;
  // Move processes only within a systemd scope or service that was made for Writ. The root group, which has no
  // `cgroup.type`, needs no move.
  if (parent === own && existsSync(join(own, 'cgroup.type'))) {
    if (!basename(own).startsWith('writ')) return undefined;
    moveProcessesBelow(own);
  }
  // Enable the controllers one at a time, since the kernel refuses a whole write if any controller in it is
  // unavailable.
  for (const controller of CONTROLLERS)
    unlessRefused(() => writeFileSync(join(parent, 'cgroup.subtree_control'), `+${controller}`));
  const enabled = readFileSync(join(parent, 'cgroup.subtree_control'), 'utf8').split(/\s/);
  // Every group counts its CPU time, whichever controllers it has.
  return usableControllers(2, (name) => (name === 'cpuacct' || enabled.includes(name) ? parent : undefined));
}

/**
 * Moves the group's processes to its child `STACK_GROUP`. This takes several passes, because a process may
 * fork after it was listed and before it is moved.
 */
function moveProcessesBelow(group: string): void {
  mkdirSync(join(group, STACK_GROUP), { recursive: true });
  for (let attempt = 0; attempt < MOVE_ATTEMPTS; attempt++) {
    const pids = readFileSync(join(group, 'cgroup.procs'), 'utf8').split('\n').filter(Boolean);
    if (pids.length === 0) return;
    for (const pid of pids) {
      try {
        writeFileSync(join(group, STACK_GROUP, 'cgroup.procs'), pid);
      } catch (error) {
        if (!hasErrno(error, 'ESRCH')) throw error;
      }
    }
  }
}

export function childCgroup({ version, memory, pids, cpu, cpuacct }: Cgroup, name: string): Cgroup {
  const below = (parent?: string): string | undefined => parent && join(parent, name);
  return { version, memory: below(memory), pids: below(pids), cpu: below(cpu), cpuacct: below(cpuacct) };
}

export function createCgroup(group: Cgroup, { cpu, memoryMb, pids }: CgroupLimits): void {
  for (const folder of foldersOf(group)) mkdirSync(folder, { recursive: true });
  const set = (folder: string | undefined, file: string, value: string | number): void => {
    if (folder) writeFileSync(join(folder, file), String(value));
  };
  // Kernels without swap accounting lack the swap files.
  const setIfOffered = (folder: string | undefined, file: string, value: number): void => {
    if (folder && existsSync(join(folder, file))) set(folder, file, value);
  };
  const quota = Math.round(cpu * CPU_PERIOD_US);
  set(group.pids, 'pids.max', pids);
  if (group.version === 2) {
    set(group.cpu, 'cpu.max', `${quota} ${CPU_PERIOD_US}`);
    set(group.memory, 'memory.max', memoryMb * MiB);
    setIfOffered(group.memory, 'memory.swap.max', 0);
  } else {
    set(group.cpu, 'cpu.cfs_period_us', CPU_PERIOD_US);
    set(group.cpu, 'cpu.cfs_quota_us', quota);
    set(group.memory, 'memory.limit_in_bytes', memoryMb * MiB);
    set(group.memory, 'memory.swappiness', 0);
    setIfOffered(group.memory, 'memory.memsw.limit_in_bytes', memoryMb * MiB);
  }
}

/** The files to which a process writes 0 to join the cgroup. In v1, `tasks` avoids a system-wide lock. */
export function joinFiles(group: Cgroup): string[] {
  return foldersOf(group).map((folder) => join(folder, group.version === 1 ? 'tasks' : 'cgroup.procs'));
}

/**
 * Reads a cgroup's usage. `saved` is the supervisor's copy of a version 2 group's counters, and is used if
 * present: systemd may remove an empty group before a worker has read it.
 */
export function readCgroup(group: Cgroup, saved?: string): CgroupReadings {
  const read = (folder: string | undefined, file: string, key = '', per = 1): number | undefined => {
    const text = saved || (folder && readIfExists(join(folder, file))) || '';
    const value = new RegExp(`^${key} ?(\\d+)$`, 'm').exec(text)?.[1];
    return value === undefined ? undefined : Math.round(Number(value) / per);
  };
  if (group.version === 2) {
    return {
      outOfMemory: Boolean(read(group.memory, 'memory.events', 'oom_kill')),
      cpuMs: read(group.cpuacct, 'cpu.stat', 'usage_usec', 1e3),
      peakMemoryBytes: read(group.memory, 'memory.peak'),
    };
  }
  return {
    outOfMemory: Boolean(read(group.memory, 'memory.oom_control', 'oom_kill')),
    cpuMs: read(group.cpuacct, 'cpuacct.usage', '', 1e6),
    peakMemoryBytes: read(group.memory, 'memory.max_usage_in_bytes'),
  };
}

/** Removes the cgroup. Returns false while a process is still exiting from it. */
export function removeCgroup(group: Cgroup): boolean {
  return foldersOf(group).every((folder) => {
    try {
      rmdirSync(folder);
    } catch (error) {
      if (hasErrno(error, 'EBUSY')) return false;
      if (!hasErrno(error, 'ENOENT')) throw error;
    }
    return true;
  });
}

function foldersOf({ memory, pids, cpu, cpuacct }: Cgroup): string[] {
  return [...new Set([memory, pids, cpu, cpuacct])].filter((folder) => folder !== undefined);
}
