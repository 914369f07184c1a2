import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { Sandbox } from '../../sandboxes/provider.js';
import { limits } from '../../shared/limits.js';

/** Relays a probe's connections, unread, to the same ports of its environment. */
export class TcpRelay {
  readonly #sockets = new Set<Duplex>();

  constructor(private readonly environment: Sandbox) {}

  accept(socket: Duplex, port: number): void {
    socket.on('error', () => {});
    if (this.#sockets.size >= limits.egressConnections) return void socket.destroy();
    this.#sockets.add(socket);
    socket.once('close', () => this.#sockets.delete(socket));
    const { provider, id } = this.environment;
    provider
      .dial(id, port)
      .then((server) => Promise.all([pipeline(socket, server), pipeline(server, socket)]))
      .catch(() => socket.destroy());
  }

  close(): void {
    for (const socket of this.#sockets) socket.destroy();
  }
}
