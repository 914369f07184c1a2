import type { Endpoint, ProcessSelector } from '../../connections.js';
import { batched } from './batched.js';
import { OpenSockets } from './open-sockets.js';
import { readSocketTable, type SocketRow, type TableName } from './socket-table.js';

/** /proc is not read atomically, so one look can miss a socket, or a process that has just forked. */
const LOOKS = 2;

/** Returns the host's pids for the selected processes. */
export type PidsOf = (processes: ProcessSelector) => Promise<number[]>;

/**
 * Finds out who sent a connection or a datagram in one network. The kernel's socket table gives the inode of
 * the sending socket, and the sender is whoever has that inode open. Every answer comes from the kernel, so a
 * new worker gives the same answers.
 */
export class Senders {
  readonly #tables = new Map<TableName, () => Promise<Map<number, SocketRow[]>>>();
  readonly #openSockets = new WeakMap<ProcessSelector, OpenSockets>();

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
      // Read the IPv6 table only if needed: each read makes the kernel walk over all of the host's sockets.
      for (const name of [protocol, `${protocol}6`] as const) {
        const rows = (await this.#read(name)).get(sourcePort)?.filter(matches) ?? [];
        if (new Set(rows.map(({ inode }) => inode)).size === 1) return rows[0];
      }
    }
    return undefined;
  }

  /** Returns the candidate whose processes have the socket open. */
  async findOwner<Candidate extends { processes?: ProcessSelector }>(
    { inode }: SocketRow,
    candidates: Candidate[],
  ): Promise<Candidate | undefined> {
    const sockets = candidates.map(({ processes }) => processes && this.#socketsOf(processes));
    for (let look = 0; look <= LOOKS && inode !== 0; look++) {
      const open = await Promise.all(
        sockets.map((one) => (look === 0 ? one?.ofKnownProcesses() : one?.ofAllProcesses())),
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

  #socketsOf(processes: ProcessSelector): OpenSockets {
    const sockets = this.#openSockets.get(processes) ?? new OpenSockets(() => this.pidsOf(processes));
    this.#openSockets.set(processes, sockets);
    return sockets;
  }
}

export const isSameEndpoint = (one: Endpoint, other: Endpoint): boolean =>
  one.address === other.address && one.port === other.port;
