import { mkdirSync, rmdirSync, writeFileSync } from 'node:fs';
import { basename } from 'node:path';
import { WORKLOADS_CGROUP } from '../protocol/messages.js';
import { readProc, statusOf } from '../system/proc.js';

/** A way to mark a process so that its descendants inherit the mark. Each tree has a number, from 1 on. */
export interface Marks {
  /** The rlimits that a tree's first process must be given, by resource number. */
  rlimitsOf(tree: number): Record<number, number>;
  /** Finishes marking a tree's first process. */
  add(tree: number, pid: number): void;
  /** Returns `stray` for a process that has left its tree, and undefined for one that is gone or never had one. */
  read(pid: number): number | 'stray' | undefined;
  /** Kills all of a tree's processes at once, if this way of marking can. */
  kill(tree: number): void;
  remove(tree: number): void;
}

const RLIMIT_LOCKS = 10;
const RLIMIT_RTTIME = 15;
const MARK_BASE = 10 ** 14;
const MARK = /^Max file locks +\S+ +(\S+).*^Max realtime timeout +\S+ +(\S+)/ms;

/**
 * A container can make neither cgroups nor PID namespaces, so its trees are marked by two hard rlimits that have no effect
 * on them. A process can only lower these. One rises with each new tree and the other falls, so no process can take
 * another tree's mark.
 */
export const rlimitMarks: Marks = {
  rlimitsOf: (tree) => ({ [RLIMIT_LOCKS]: MARK_BASE + tree, [RLIMIT_RTTIME]: MARK_BASE - tree }),
  add() {},
  read(pid) {
    const [, locks, timeout] = MARK.exec(readProc(pid, 'limits')) ?? [];
    if (locks === undefined) return undefined;
    // The container's engine starts processes with no mark, and they are not the agent's children.
    if (locks === 'unlimited' && timeout === 'unlimited')
      return statusOf(pid).parent === 1 ? 'stray' : undefined;
    const tree = Number(locks) - MARK_BASE;
    return Number(timeout) === MARK_BASE - tree ? tree : 'stray';
  },
  kill() {},
  remove() {},
};

const CGROUP = new RegExp(`^0::/${basename(WORKLOADS_CGROUP)}/(\\d+)`, 'm');
const cgroupOf = (tree: number): string => `${WORKLOADS_CGROUP}/${tree}`;

/** In a VM each tree has a cgroup, because `su` and other programs of root's reset rlimits. */
export const cgroupMarks: Marks = {
  rlimitsOf: () => ({}),
  add(tree, pid) {
    mkdirSync(cgroupOf(tree));
    writeFileSync(`${cgroupOf(tree)}/cgroup.procs`, String(pid));
  },
  read(pid) {
    const text = readProc(pid, 'cgroup');
    return text ? Number(CGROUP.exec(text)?.[1]) || 'stray' : undefined;
  },
  kill: (tree) => unlessRootInterfered(() => writeFileSync(`${cgroupOf(tree)}/cgroup.kill`, '1')),
  remove: (tree) => unlessRootInterfered(() => rmdirSync(cgroupOf(tree))),
};

/** A workload that is root may have removed a tree's cgroup, or made others inside it. */
function unlessRootInterfered(work: () => void): void {
  try {
    work();
  } catch (error) {
    if (!['ENOENT', 'EBUSY'].includes(String((error as NodeJS.ErrnoException).code))) throw error;
  }
}
