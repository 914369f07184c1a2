import type { Socket } from 'node:net';
import type { Session } from '../protocol/session.js';
import type { AgentStream } from '../protocol/stream.js';
import type { Endpoint } from './endpoint.js';
import type { NetworkEvent } from './messages.js';
import { splice } from './sockets.js';

/** The agent's stdin stays open when a worker dies, so only a missing reply shows that the worker is gone. */
const REPLY_WITHIN_MS = 10_000;

/** Passes one listener's connections and DNS queries to the worker that asked for the listener. */
export class WorkerLink {
  /** The open connections of all links, by their numbers. */
  static readonly connections = new Map<number, Socket>();
  static #lastConnection = 0;
  /** Resolves when the worker ends the listener's stream, or is gone. */
  readonly released: Promise<unknown>;

  constructor(
    private readonly session: Session,
    /** The stream of the request that made the listener. */
    private readonly stream: AgentStream,
    private readonly listener: number,
  ) {
    this.released = new Promise((resolve) => stream.once('end', resolve).once('close', resolve).resume());
  }

  /** Hands a connection to the worker, and resolves with whether the worker took it. */
  pass(socket: Socket, destination?: Endpoint): Promise<boolean> {
    const connection = ++WorkerLink.#lastConnection;
    const stream = this.#open({ type: 'connection', listener: this.listener, connection, destination });
    WorkerLink.connections.set(connection, socket);
    stream.once('close', () => WorkerLink.connections.delete(connection));
    splice(socket, stream);
    return stream.reply.then(
      () => true,
      () => false,
    );
  }

  /** Returns undefined if the worker gives no response. */
  async query(message: Buffer): Promise<Buffer | undefined> {
    const reply = await this.#call({
      type: 'query',
      listener: this.listener,
      message: message.toString('base64'),
    });
    return typeof reply === 'string' ? Buffer.from(reply, 'base64') : undefined;
  }

  reportDropped(destination: Endpoint): void {
    void this.#call({ type: 'dropped', listener: this.listener, destination });
  }

  async isHeldElsewhere(inode: number): Promise<boolean> {
    return (await this.#call({ type: 'holds', listener: this.listener, inode })) === true;
  }

  #call(event: NetworkEvent): Promise<unknown> {
    return this.#open(event)
      .end()
      .resume()
      .reply.catch(() => undefined);
  }

  /** A worker that was only slow finds its listener reset, and asks for it again. */
  #open(event: NetworkEvent): AgentStream {
    const stream = this.session.open(event);
    const timer = setTimeout(() => {
      for (const one of [stream, this.stream]) one.destroy(new Error('The worker did not reply'));
    }, REPLY_WITHIN_MS);
    const stop = (): void => clearTimeout(timer);
    stream.reply.then(stop, stop);
    return stream;
  }
}
