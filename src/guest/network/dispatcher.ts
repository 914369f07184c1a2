import type { RemoteInfo } from 'node:dgram';
import type { Socket } from 'node:net';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import { type Endpoint, isSameEndpoint } from './endpoint.js';
import type { TrafficHandler } from './handler.js';
import type { Senders } from './senders.js';
import type { SocketRow } from './socket-table.js';

/** How many connections and queries may wait for their sender to be found. Further ones are dropped. */
const MAX_WAITING = 1024;
const SETTLE_WITHIN_MS = 200;
const DNS_HEADER_BYTES = 12;
const DNS_NO_SUCH_NAME_FLAGS = 0x8183;

/** Hands each connection and DNS query of a sandbox to the handler of the action whose process sent it. */
export class Dispatcher<Processes extends object> {
  readonly handlers = new Set<TrafficHandler<Processes>>();
  #waiting = 0;

  constructor(
    private readonly senders: Senders<Processes>,
    private readonly onFailure: (cause: unknown) => void,
  ) {}

  toProxy(socket: Socket, destination: Endpoint): void {
    this.#deliver(socket, destination, (handler) => handler.acceptAsProxy(socket));
  }

  toEndpoint(socket: Socket, destination: Endpoint): void {
    this.#deliver(socket, destination, (handler) => handler.acceptDirect(socket, destination));
  }

  /** For a connection whose destination is known only to the kernel's socket table. */
  toUnknown(socket: Socket): void {
    const refuse = async (): Promise<boolean> => {
      const row = await this.senders.findSocket('tcp', Number(socket.remotePort), () => true);
      const handler = row && (this.#soleHandler ?? (await this.senders.findOwner(row, [...this.handlers])));
      if (row) handler?.refuseDirect(socket, row.remote);
      return handler !== undefined;
    };
    void this.#bounded(refuse).then((isTaken) => isTaken || socket.destroy());
  }

  /** A process with no network is told that the name does not exist. After a refusal, musl's resolver would wait. */
  answer(query: Buffer, { port }: RemoteInfo): Promise<Buffer | undefined> {
    return this.#bounded(async () => {
      const handler = this.#soleHandler ?? (await this.#senderOfDatagram(port));
      if (handler) return handler.answerQuery(query);
      if (query.length < DNS_HEADER_BYTES) return undefined;
      query.writeUInt16BE(DNS_NO_SUCH_NAME_FLAGS, 2);
      return query;
    });
  }

  /** Waits briefly until no connection is waiting for its sender to be found. */
  async settled(): Promise<void> {
    const deadline = performance.now() + SETTLE_WITHIN_MS;
    while (this.#waiting > 0 && performance.now() < deadline) await sleep(1);
  }

  /** The handler that gets all traffic. Set in a sandbox that runs one action, where no sender needs to be found. */
  get #soleHandler(): TrafficHandler<Processes> | undefined {
    return [...this.handlers].findLast(({ processes }) => !processes);
  }

  #deliver(
    socket: Socket,
    destination: Endpoint,
    accept: (handler: TrafficHandler<Processes>) => void,
  ): void {
    const sole = this.#soleHandler;
    if (sole) {
      accept(sole);
      return;
    }
    void this.#bounded(() => this.#senderOfConnection(socket, destination)).then((handler) =>
      handler && this.handlers.has(handler) && !socket.destroyed ? accept(handler) : socket.resetAndDestroy(),
    );
  }

  async #senderOfConnection(
    socket: Socket,
    destination: Endpoint,
  ): Promise<TrafficHandler<Processes> | undefined> {
    const { remoteAddress, remotePort } = socket;
    if (!remotePort) return undefined;
    const findRow = (): Promise<SocketRow | undefined> =>
      this.senders.findSocket(
        'tcp',
        remotePort,
        ({ local, remote }) => local.address === remoteAddress && isSameEndpoint(remote, destination),
      );
    const row = await findRow();
    const handler = row && (await this.senders.findOwner(row, [...this.handlers]));
    // Read the row again, since the sender may have closed its socket during the search for its owner.
    if (!handler && !(await findRow())?.inode) {
      // Give the socket a turn to read what was sent before the close.
      await nextTurn();
      if (socket.bytesRead > 0) this.#reportDropped(destination);
    }
    // If the connection was reset meanwhile, the row may be another process's new connection from the same
    // port. A write of no bytes fails in that case.
    const failure = handler && (await new Promise((resolve) => socket.write('', resolve)));
    if (failure && socket.bytesRead > 0) handler.onDropped(destination);
    return failure ? undefined : handler;
  }

  /** The sender of the dropped bytes is unknown, so this reports them to every action that has the endpoint. */
  #reportDropped(destination: Endpoint): void {
    for (const handler of this.handlers)
      if (handler.endpoints().some((endpoint) => isSameEndpoint(endpoint, destination)))
        handler.onDropped(destination);
  }

  async #senderOfDatagram(port: number): Promise<TrafficHandler<Processes> | undefined> {
    if (this.handlers.size === 0) return undefined;
    const row = await this.senders.findSocket('udp', port, () => true);
    return row && this.senders.findOwner(row, [...this.handlers]);
  }

  /** Returns undefined if `work` fails, or if too much is waiting. The caller then drops the traffic. */
  async #bounded<T>(work: () => Promise<T>): Promise<T | undefined> {
    if (this.#waiting >= MAX_WAITING) return undefined;
    this.#waiting++;
    const result = await work().catch(this.onFailure);
    this.#waiting--;
    return result ?? undefined;
  }
}
