import { setTimeout as sleep } from 'node:timers/promises';
import { type ChildExit, type ChildSpec, reapChildren, spawnChild } from '../system/children.js';
import { type Confinement, spawnConfined } from '../system/landlock.js';
import { libc } from '../system/libc.js';
import { asUser, isRoot } from '../system/privileges.js';
import { lastPid, listPids, readProc, signalIfAlive, statusOf } from '../system/proc.js';

// A container can make neither cgroups nor PID namespaces, so a tree (a process and all its descendants) is marked by two
// hard rlimits that have no effect on it. Children inherit them, and a process can only lower them. One rises with each
// new tree and the other falls, so no process can take another tree's mark. A process that changes its mark belongs to
// no tree, and is killed when any tree is.
const RLIMIT_LOCKS = 10;
const RLIMIT_RTTIME = 15;
const MARK_BASE = 10 ** 14;
const MARK = /^Max file locks +\S+ +(\S+).*^Max realtime timeout +\S+ +(\S+)/ms;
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
    readonly pid: number,
    readonly gid?: number,
  ) {
    this.exited = new Promise((resolve) => {
      this.announceExit = resolve;
    });
  }
}

/** Starts process trees, tells which tree a process belongs to, and kills trees. */
export class Trees {
  readonly #byMark = new Map<string, Tree>();
  /** The trees whose first process has not been reaped. */
  readonly #byFirstPid = new Map<number, Tree>();
  #started = 0;

  constructor() {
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
    const count = ++this.#started;
    const mark = { [RLIMIT_LOCKS]: MARK_BASE + count, [RLIMIT_RTTIME]: MARK_BASE - count };
    const begin = (): number => {
      const pid = confinement ? spawnConfined(child, confinement) : spawnChild(child);
      try {
        if (isRoot && uid !== undefined) waitUntilNotRoot(pid);
        for (const [resource, value] of Object.entries({ ...rlimits, ...mark }))
          libc.prlimit(pid, Number(resource), new BigUint64Array(2).fill(BigInt(value)), null);
        adjust?.(pid);
      } catch (error) {
        signalIfAlive(pid, 'SIGKILL');
        throw error;
      }
      return pid;
    };
    const tree = new Tree(uid === undefined ? begin() : asUser(uid, begin, gid), gid);
    this.#byMark.set(`${mark[RLIMIT_LOCKS]} ${mark[RLIMIT_RTTIME]}`, tree);
    this.#byFirstPid.set(tree.pid, tree);
    return tree;
  }

  /** Returns `stray` for a process that has left its tree, and undefined for one that the container's engine started. */
  ownerOf(pid: number): Tree | 'stray' | undefined {
    const first = this.#byFirstPid.get(pid);
    if (first) return first;
    const [, locks, timeout] = MARK.exec(readProc(pid, 'limits')) ?? [];
    if (locks === undefined) return undefined;
    const isUnmarked = locks === 'unlimited' && timeout === 'unlimited';
    if (isUnmarked) return statusOf(pid).parent === 1 ? 'stray' : undefined;
    return this.#byMark.get(`${locks} ${timeout}`) ?? 'stray';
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
    for (const [mark, known] of this.#byMark) if (known === tree) this.#byMark.delete(mark);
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
