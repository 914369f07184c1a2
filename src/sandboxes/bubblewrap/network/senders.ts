import { readdir, readlink } from 'node:fs/promises';
import pLimit from 'p-limit';
import type { Endpoint, ProcessSelector } from '../../connections.js';
import { readSocketTable, type SocketRow, type TableName } from './socket-table.js';

/** /proc is not read atomically, so one look can miss a socket, or a process that has just forked. */
const LOOKS = 2;
const LINKS_AT_ONCE = 16;

/** Returns the host's pids for the selected processes. */
export type PidsOf = (processes: ProcessSelector) => Promise<number[]>;

/**
 * Shares each call of `read` among all who asked while the previous one ran, so that a burst of connections
 * costs a few reads. A result is never older than the question.
 */
function batched<T>(read: () => Promise<T>): () => Promise<T> {
  let last: Promise<unknown> = Promise.resolve();
  let next: Promise<T> | undefined;
  const begin = (): Promise<T> => {
    next = undefined;
    return read();
  };
  return () => {
    next ??= last.then(begin, begin);
    last = next;
    return next;
  };
}

/**
 * Finds out who sent a connection or a datagram in one network. The kernel's socket table gives the inode of
 * the sending socket, and the sender is whoever has that inode open. Nothing is remembered between questions, so a
 * new worker gives the same answers.
 */
export class Senders {
  readonly #tables = new Map<TableName, () => Promise<Map<number, SocketRow[]>>>();
  readonly #openSockets = new WeakMap<ProcessSelector, () => Promise<Set<number>>>();

  constructor(
    private readonly holderPid: number,
    private readonly pidsOf: PidsOf,
  ) {}

  /** Returns the one socket with this source port that `matches`. Two matches prove nothing. */
  async findSocket(
    protocol: 'tcp' | 'udp',
    sourcePort: number,
    matches: (row: SocketRow) => boolean,
  ): Promise<SocketRow | undefined> {
    for (let look = 0; look < LOOKS; look++) {
      const tables = await Promise.all([this.#read(protocol), this.#read(`${protocol}6`)]);
      const rows = tables.flatMap((table) => table.get(sourcePort) ?? []).filter(matches);
      if (new Set(rows.map(({ inode }) => inode)).size === 1) return rows[0];
    }
    return undefined;
  }

  /** Returns the candidate whose processes have the socket open. */
  async findOwner<Candidate extends { processes?: ProcessSelector }>(
    { inode }: SocketRow,
    candidates: Candidate[],
  ): Promise<Candidate | undefined> {
    for (let look = 0; look < LOOKS && inode !== 0; look++) {
      const open = await Promise.all(
        candidates.map(({ processes }) => processes && this.#socketsOf(processes)),
      );
      const owner = candidates.find((_, index) => open[index]?.has(inode));
      if (owner) return owner;
    }
    return undefined;
  }

  #read(name: TableName): Promise<Map<number, SocketRow[]>> {
    const read = this.#tables.get(name) ?? batched(() => readSocketTable(this.holderPid, name));
    this.#tables.set(name, read);
    return read();
  }

  #socketsOf(processes: ProcessSelector): Promise<Set<number>> {
    const read =
      this.#openSockets.get(processes) ?? batched(async () => socketsOpenIn(await this.pidsOf(processes)));
    this.#openSockets.set(processes, read);
    return read();
  }
}

/** A process that has ended, or that hides its descriptors, counts as having none. */
async function socketsOpenIn(pids: number[]): Promise<Set<number>> {
  const limit = pLimit(LINKS_AT_ONCE);
  const inodes = new Set<number>();
  for (const pid of pids) {
    const descriptors = await readdir(`/proc/${pid}/fd`).catch(() => []);
    await limit.map(descriptors, async (descriptor) => {
      const link = await readlink(`/proc/${pid}/fd/${descriptor}`).catch(() => '');
      const inode = /^socket:\[(\d+)\]$/.exec(link)?.[1];
      if (inode) inodes.add(Number(inode));
    });
  }
  return inodes;
}

export const isSameEndpoint = (one: Endpoint, other: Endpoint): boolean =>
  one.address === other.address && one.port === other.port;
