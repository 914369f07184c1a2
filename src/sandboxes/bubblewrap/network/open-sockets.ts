import { readdirSync, readlinkSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import { batched } from './batched.js';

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

const mountNamespaceOf = (pid: number): string | undefined =>
  unlessGone(() => readlinkSync(`/proc/${pid}/ns/mnt`));

/** Lists the inodes of the sockets that one action's processes have open. */
export class OpenSockets {
  /** The mount namespace of each process that was last seen. It is the action's own, so it shows a reused pid. */
  #known = new Map<number, string | undefined>();

  constructor(private readonly listPids: () => Promise<number[]>) {}

  /** Looks only at the processes that were seen before, since listing them can mean reading all of /proc. */
  readonly ofKnownProcesses = batched(() => this.#read());

  readonly ofAllProcesses = batched(async () => {
    this.#known = new Map((await this.listPids()).map((pid) => [pid, mountNamespaceOf(pid)]));
    return this.#read();
  });

  async #read(): Promise<Set<number>> {
    const inodes = new Set<number>();
    let links = 0;
    for (const [pid, namespace] of this.#known) {
      const found: number[] = [];
      for (const descriptor of unlessGone(() => readdirSync(`/proc/${pid}/fd`)) ?? []) {
        if (++links % LINKS_IN_ONE_TURN === 0) await nextTurn();
        const link = unlessGone(() => readlinkSync(`/proc/${pid}/fd/${descriptor}`));
        if (link?.startsWith('socket:[')) found.push(Number.parseInt(link.slice('socket:['.length), 10));
      }
      if (namespace && mountNamespaceOf(pid) === namespace) for (const inode of found) inodes.add(inode);
    }
    return inodes;
  }
}
