import { batched } from './batched.js';
import { parseSocketTable, type SocketRow, type TableName } from './socket-table.js';

/** /proc is not read atomically, so one look can miss a socket, or a process that has just forked. */
const LOOKS = 2;

/** A set of processes that may have a socket open. */
export interface SocketHolders {
  /** Without `relistsProcesses`, only the processes that were seen before need to be searched. */
  hold(inode: number, relistsProcesses: boolean): Promise<boolean>;
}

/**
 * Finds out who sent a connection or a datagram in one network. The kernel's socket table gives the inode of
 * the sending socket, and the sender is whoever has that inode open. Every answer comes from the kernel, so a
 * new worker gives the same answers.
 */
export class Senders<Processes extends object> {
  readonly #tables = new Map<TableName, () => Promise<Map<number, SocketRow[]>>>();
  readonly #holders = new WeakMap<Processes, SocketHolders>();

  constructor(
    /** Returns the text of a file in the network's /proc/net. */
    private readonly readTable: (name: TableName) => Promise<string>,
    private readonly findHolders: (processes: Processes) => SocketHolders,
  ) {}

  /** Returns the one socket with this source port that `matches`. Returns undefined if several do. */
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
  async findOwner<Candidate extends { processes?: Processes }>(
    { inode }: SocketRow,
    candidates: Candidate[],
  ): Promise<Candidate | undefined> {
    const holders = candidates.map(({ processes }) => processes && this.#holdersOf(processes));
    for (let look = 0; look <= LOOKS && inode !== 0; look++) {
      const isHeld = await Promise.all(holders.map((one) => one?.hold(inode, look > 0)));
      const owner = candidates.find((_, index) => isHeld[index]);
      if (owner) return owner;
    }
    return undefined;
  }

  #read(name: TableName): Promise<Map<number, SocketRow[]>> {
    const read =
      this.#tables.get(name) ?? batched(() => this.readTable(name).then(parseSocketTable, () => new Map()));
    this.#tables.set(name, read);
    return read();
  }

  #holdersOf(processes: Processes): SocketHolders {
    const holders = this.#holders.get(processes) ?? this.findHolders(processes);
    this.#holders.set(processes, holders);
    return holders;
  }
}
