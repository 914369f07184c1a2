import { existsSync, mkdirSync, readFileSync, rmdirSync, writeFileSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasErrno } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import { readIfExists } from '../../../stores/private-file.js';

const CPU_PERIOD_US = 100_000;
/** In version 2 a group with children may hold no processes, so Writ's own move here. */
const STACK_GROUP = 'stack';

export interface CgroupLimits {
  cpu: number;
  memoryMb: number;
  pids: number;
}

/** One process's groups. It is stored beside the process, for a later worker to read and remove. */
export interface Cgroup {
  version: 1 | 2;
  memory: string;
  pids: string;
  cpu: string;
  cpuacct: string;
}

export interface CgroupReadings {
  outOfMemory: boolean;
  cpuMs?: number;
  peakMemoryBytes?: number;
}

/** Finds groups of this process below which it may make more. Undefined if there are none. */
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
  const [memory, pids, cpu, cpuacct] = ['memory', 'pids', 'cpu', 'cpuacct'].map(locate);
  const unified = locate('');
  try {
    let parent: Cgroup | undefined;
    if (memory && pids && cpu && cpuacct) parent = { version: 1, memory, pids, cpu, cpuacct };
    else if (unified) parent = enableControllers(unified);
    if (parent) {
      const trial = childCgroup(parent, `writ-trial-${process.pid}`);
      createCgroup(trial, { cpu: 1, memoryMb: 64, pids: 8 });
      removeCgroup(trial);
    }
    return parent;
  } catch (error) {
    if (hasErrno(error, 'EACCES', 'EPERM', 'EROFS', 'ENOENT', 'EBUSY', 'ENOTSUP')) return undefined;
    throw error;
  }
}

function enableControllers(own: string): Cgroup {
  const parent = basename(own) === STACK_GROUP ? dirname(own) : own;
  // Only a scope or service made for Writ is Writ's to rearrange.
  if (parent === own && basename(parent).startsWith('writ')) {
    mkdirSync(join(parent, STACK_GROUP), { recursive: true });
    for (const pid of readFileSync(join(parent, 'cgroup.procs'), 'utf8').split('\n').filter(Boolean)) {
      try {
        writeFileSync(join(parent, STACK_GROUP, 'cgroup.procs'), pid);
      } catch (error) {
        if (!hasErrno(error, 'ESRCH')) throw error;
      }
    }
  }
  writeFileSync(join(parent, 'cgroup.subtree_control'), '+cpu +memory +pids');
  return { version: 2, memory: parent, pids: parent, cpu: parent, cpuacct: parent };
}

export function childCgroup({ version, memory, pids, cpu, cpuacct }: Cgroup, name: string): Cgroup {
  const below = (parent: string): string => join(parent, name);
  return { version, memory: below(memory), pids: below(pids), cpu: below(cpu), cpuacct: below(cpuacct) };
}

export function createCgroup(group: Cgroup, { cpu, memoryMb, pids }: CgroupLimits): void {
  for (const folder of foldersOf(group)) mkdirSync(folder, { recursive: true });
  const set = (folder: string, file: string, value: string | number): void =>
    writeFileSync(join(folder, file), String(value));
  // Kernels without swap accounting lack the swap files.
  const setIfOffered = (folder: string, file: string, value: number): void => {
    if (existsSync(join(folder, file))) set(folder, file, value);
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

/** A process joins by writing 0 to each. `tasks` spares version 1 a system-wide lock. */
export function joinFiles(group: Cgroup): string[] {
  return foldersOf(group).map((folder) => join(folder, group.version === 1 ? 'tasks' : 'cgroup.procs'));
}

export function readCgroup(group: Cgroup): CgroupReadings {
  const read = (folder: string, file: string, key = '', per = 1): number | undefined => {
    const value = new RegExp(`^${key} ?(\\d+)$`, 'm').exec(readIfExists(join(folder, file)) ?? '')?.[1];
    return value === undefined ? undefined : Math.round(Number(value) / per);
  };
  if (group.version === 2) {
    return {
      outOfMemory: Boolean(read(group.memory, 'memory.events', 'oom_kill')),
      cpuMs: read(group.cpu, 'cpu.stat', 'usage_usec', 1e3),
      peakMemoryBytes: read(group.memory, 'memory.peak'),
    };
  }
  return {
    outOfMemory: Boolean(read(group.memory, 'memory.oom_control', 'oom_kill')),
    cpuMs: read(group.cpuacct, 'cpuacct.usage', '', 1e6),
    peakMemoryBytes: read(group.memory, 'memory.max_usage_in_bytes'),
  };
}

/** False while a process is still leaving it. */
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
  return [...new Set([memory, pids, cpu, cpuacct])];
}
