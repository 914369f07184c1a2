import { readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { batched } from './batched.js';
import type { SocketHolders } from './senders.js';

/** Links are read synchronously, which is many times cheaper, so other work gets a turn after this many. */
const LINKS_IN_ONE_TURN = 500;

/** Returns undefined for a process that has ended, or that hides its descriptors. */
function unlessGone<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}

/** Tells a process from a later one with the same pid. The start time is the 20th field after the process's name. */
const startTimeOf = (pid: number): string | undefined =>
  unlessGone(() => {
    const stat = readFileSync(`/proc/${pid}/stat`, 'latin1');
    return stat.slice(stat.lastIndexOf(')') + 2).split(' ')[19];
  });

/** Finds the sockets that one action's processes have open. */
export class OpenSockets implements SocketHolders {
  /** The start time of each process that was last seen. */
  #known = new Map<number, string | undefined>();

  constructor(
    private readonly listPids: () => Promise<number[]> | number[],
    /** Runs `read` as a user who may look at a process's descriptors. */
    private readonly asOwner: <T>(pid: number, read: () => T) => T = (_, read) => read(),
  ) {}

  async hold(inode: number, relistsProcesses: boolean): Promise<boolean> {
    return (await (relistsProcesses ? this.#ofAllProcesses() : this.#ofKnownProcesses())).has(inode);
  }

  /** Looks only at the processes that were seen before, since listing them can mean reading all of /proc. */
  readonly #ofKnownProcesses = batched(() => this.#read());

  readonly #ofAllProcesses = batched(async () => {
    this.#known = new Map((await this.listPids()).map((pid) => [pid, startTimeOf(pid)]));
    return this.#read();
  });

  async #read(): Promise<Set<number>> {
    const inodes = new Set<number>();
    let links = 0;
    for (const [pid, startTime] of this.#known) {
      const found: number[] = [];
      for (const descriptor of this.#look(pid, () => readdirSync(`/proc/${pid}/fd`)) ?? []) {
        if (++links % LINKS_IN_ONE_TURN === 0) await nextTurn();
        const link = this.#look(pid, () => readlinkSync(`/proc/${pid}/fd/${descriptor}`));
        if (link?.startsWith('socket:[')) found.push(Number.parseInt(link.slice('socket:['.length), 10));
      }
      if (found.length > 0 && startTime && startTimeOf(pid) === startTime)
        for (const inode of found) inodes.add(inode);
    }
    return inodes;
  }

  #look<T>(pid: number, read: () => T): T | undefined {
    return unlessGone(() => this.asOwner(pid, read));
  }
}
