import { execFile } from 'node:child_process';
import { randomInt } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { promisify } from 'node:util';
import { readIfExists } from '../../stores/private-file.js';
import type { Cgroup } from '../cgroups.js';
import { UTILITIES } from '../host-paths.js';

const TREE_SCRIPT = fileURLToPath(new URL('./tree.sh', import.meta.url));

/** How to find one action's processes in a PID namespace that it shares. These are the variables of tree.sh. */
export type SharedTree = { SHARED_PROC: string } & (
  | { TREE_CGROUP: string }
  | { TREE_LIMIT: string; ENTER: string }
);

/** A holder's PID namespace. */
export interface SharedNamespace {
  /** The namespace's /proc, as a path on the host. */
  proc: string;
  /** A command prefix whose children run in the namespace. */
  enter: string[];
}

/**
 * Plans how a new process and its descendants will be recognized. `prefix` goes before the process's command.
 *
 * Without a cgroup, they are marked by a unique value of RLIMIT_LOCKS. Linux ignores that limit, children inherit
 * it, anyone can read it, and the seccomp filter forbids changing it.
 */
export function planSharedTree(
  { proc, enter }: SharedNamespace,
  cgroup: Cgroup | undefined,
): { tree: SharedTree; prefix: string[] } {
  if (cgroup?.pids) return { tree: { SHARED_PROC: proc, TREE_CGROUP: cgroup.pids }, prefix: [] };
  const mark = randomInt(10 ** 13, 10 ** 14);
  return {
    tree: { SHARED_PROC: proc, TREE_LIMIT: `^Max file locks *${mark} `, ENTER: enter.join(' ') },
    prefix: ['prlimit', `--locks=${mark}`],
  };
}

/** The host's pids of a tree's processes. They include bubblewrap, which runs outside the namespace. */
export function pidsOf(tree: SharedTree): number[] {
  if ('TREE_CGROUP' in tree)
    return readIfExists(`${tree.TREE_CGROUP}/cgroup.procs`)?.match(/\d+/g)?.map(Number) ?? [];
  const mark = new RegExp(tree.TREE_LIMIT, 'm');
  return readdirSync('/proc')
    .filter((name) => /^\d+$/.test(name) && readIfExists(`/proc/${name}/limits`)?.match(mark))
    .map(Number);
}

/** Kills a tree's processes, and resolves when they are certainly gone. */
export async function endTree(tree: SharedTree): Promise<void> {
  await promisify(execFile)('/bin/sh', ['-c', '. "$0"; end_tree; exit 0', TREE_SCRIPT], {
    env: { PATH: UTILITIES, ...tree },
  });
}
