import { setTimeout as sleep } from 'node:timers/promises';
import { type ChildExit, type ChildSpec, reapChildren, spawnChild } from '../system/children.js';
import { type Confinement, spawnConfined } from '../system/landlock.js';
import { libc } from '../system/libc.js';
import { asUser, isRoot } from '../system/privileges.js';
import { lastPid, listPids, readProc, signalIfAlive, statusOf } from '../system/proc.js';
import type { Marks } from './marks.js';

/** After this many looks during which processes were created, a kill pauses the sandbox so that none can escape. */
const LOOKS_BEFORE_PAUSE = 3;
/** Above the groups that images define, and within the range that a rootless engine maps. */
const FIRST_EXTRA_GROUP = 61_000;

export interface TreeSpec extends ChildSpec {
  /** Undefined for a child that keeps the agent's own user. */
  uid: number | undefined;
  /** From `freeGroup`. The tree keeps the group to itself until it ends. */
  gid?: number;
  /** If set, the tree gets a Landlock domain of its own. */
  confinement?: Confinement;
  /** By resource number. */
  rlimits?: Record<number, number>;
  /** Called with the child's pid, as the child's user. */
  adjust?(pid: number): void;
}

/** `posix_spawn` returns a moment before `exec` replaces the child's saved user id. Until then, its limits cannot be set. */
function waitUntilNotRoot(pid: number): void {
  // The kernel makes a read of `stat` wait for an `exec` that is in progress.
  while (!statusOf(pid).isDead && /^Uid:\t\d+\t\d+\t0\t/m.test(readProc(pid, 'status')));
}

function killIfItThrows(pid: number, setUp: () => void): void {
  try {
    setUp();
  } catch (error) {
    signalIfAlive(pid, 'SIGKILL');
    throw error;
  }
}

/** A process that the agent started, and all its descendants. */
export class Tree {
  /** Resolves with the exit code of the first process. */
  readonly exited: Promise<number>;
  announceExit!: (exitCode: number) => void;
  /** The CPU time of the processes that have ended. */
  cpuMs = 0;
  /** Called when the agent has reaped one of the tree's processes. */
  onReaped?: () => void;

  constructor(
    readonly mark: number,
    readonly pid: number,
    readonly gid?: number,
  ) {
    this.exited = new Promise((resolve) => {
      this.announceExit = resolve;
    });
  }
}

/**
 * Starts process trees, tells which tree a process belongs to, and kills trees. A process that changes its mark belongs
 * to no tree, and is killed when any tree is.
 */
export class Trees {
  readonly #byMark = new Map<number, Tree>();
  /** The trees whose first process has not been reaped. */
  readonly #byFirstPid = new Map<number, Tree>();
  #started = 0;

  constructor(private readonly marks: Marks) {
    process.on('SIGCHLD', () => this.#reap());
  }

  /**
   * Returns a group that no tree has, which is the user's own if possible. Linux lets a process trace another, or open
   * its memory, variables and descriptors, only if their groups match too. Signals and files go by the user alone.
   * Without root, there is only one group.
   */
  freeGroup(uid: number): number {
    const taken = new Set(Array.from(this.#byMark.values(), ({ gid }) => gid));
    if (!isRoot || !taken.has(uid)) return uid;
    let gid = FIRST_EXTRA_GROUP;
    while (taken.has(gid)) gid++;
    return gid;
  }

  /** The child must run nothing of a workload's until it is told to, since it is marked only after its start. */
  start({ uid, gid, confinement, rlimits, adjust, ...child }: TreeSpec): Tree {
    const mark = ++this.#started;
    const begin = (): number => {
      const pid = confinement ? spawnConfined(child, confinement) : spawnChild(child);
      killIfItThrows(pid, () => {
        if (isRoot && uid !== undefined) waitUntilNotRoot(pid);
        for (const [resource, value] of Object.entries({ ...rlimits, ...this.marks.rlimitsOf(mark) }))
          libc.prlimit(pid, Number(resource), new BigUint64Array(2).fill(BigInt(value)), null);
        adjust?.(pid);
      });
      return pid;
    };
    const tree = new Tree(mark, uid === undefined ? begin() : asUser(uid, begin, gid), gid);
    killIfItThrows(tree.pid, () => this.marks.add(mark, tree.pid));
    this.#byMark.set(mark, tree);
    this.#byFirstPid.set(tree.pid, tree);
    return tree;
  }

  /** Returns `stray` for a process that has left its tree, and undefined for one that the container's engine started. */
  ownerOf(pid: number): Tree | 'stray' | undefined {
    const first = this.#byFirstPid.get(pid);
    if (first) return first;
    const mark = this.marks.read(pid);
    return typeof mark === 'number' ? (this.#byMark.get(mark) ?? 'stray') : mark;
  }

  /** The pids of each tree, from one look at /proc. They include zombies. */
  list(): Map<Tree | 'stray' | undefined, number[]> {
    const pids = new Map<Tree | 'stray' | undefined, number[]>();
    for (const pid of listPids()) {
      const owner = this.ownerOf(pid);
      pids
        .set(owner, pids.get(owner) ?? [])
        .get(owner)
        ?.push(pid);
    }
    return pids;
  }

  livePidsOf(...owners: (Tree | 'stray')[]): number[] {
    const all = this.list();
    return owners.flatMap((owner) => all.get(owner) ?? []).filter((pid) => !statusOf(pid).isDead);
  }

  /** Kills a tree, and resolves when none of its processes can run again. The tree is then forgotten. */
  async end(tree: Tree): Promise<void> {
    this.marks.kill(tree.mark);
    for (let looks = 1, wasPaused = false; ; looks++) {
      const before = lastPid();
      const pids = this.livePidsOf(tree, 'stray');
      const isComplete = wasPaused || lastPid() === before;
      if (isComplete && pids.length === 0) break;
      for (const pid of pids) signalIfAlive(pid, 'SIGKILL');
      if (!isComplete && looks >= LOOKS_BEFORE_PAUSE) {
        this.#killWhilePaused(tree);
        wasPaused = true;
      }
      if (pids.length > 0) await sleep(Math.min(looks, 50));
    }
    await tree.exited;
    this.#reap();
    this.#byMark.delete(tree.mark);
    this.marks.remove(tree.mark);
  }

  /** A signal to every process is atomic, so it also catches a process that keeps moving to a new pid. */
  #killWhilePaused(tree: Tree): void {
    const stopped = listPids().filter((pid) => statusOf(pid).isStopped);
    signalIfAlive(-1, 'SIGSTOP');
    try {
      for (const pid of this.livePidsOf(tree, 'stray')) signalIfAlive(pid, 'SIGKILL');
    } finally {
      for (const pid of listPids()) if (!stopped.includes(pid)) signalIfAlive(pid, 'SIGCONT');
    }
  }

  #reap(): void {
    reapChildren((pid) => {
      const owner = this.ownerOf(pid);
      if (!(owner instanceof Tree)) return undefined;
      return ({ exitCode, cpuMs }: ChildExit) => {
        owner.cpuMs += cpuMs;
        if (this.#byFirstPid.delete(pid)) owner.announceExit(exitCode);
        owner.onReaped?.();
      };
    });
  }
}
