import { createServer, type Socket } from 'node:net';
import type { Readable, Writable } from 'node:stream';
import { NONCE_CHARACTERS, TextFinder } from './protocol/handshake.js';
import { Session } from './protocol/session.js';
import type { AgentStream } from './protocol/stream.js';

/** Workloads can connect to the port too. The oldest connection that has not greeted makes room for a new one. */
const MAX_UNAUTHENTICATED = 16;

/** Keeps one session, with the worker that greeted last. */
export class Sessions {
  #current?: Session;

  constructor(
    /** The key may change between sessions. */
    private readonly settings: { key: string },
    private readonly onStream: (stream: AgentStream, session: Session) => void,
  ) {}

  /** Serves a byte stream. `onGreeting` is called each time a session begins on it. */
  serve(input: Readable, transport: Writable, onGreeting?: (session: Session) => void): void {
    let greeting: TextFinder | undefined;
    let session: Session | undefined;
    input.on('data', (chunk: Buffer) => {
      const { key } = this.settings;
      if (greeting?.text !== key) greeting = new TextFinder(key, NONCE_CHARACTERS);
      const found = greeting.find(chunk);
      if (found) {
        this.#current?.close(new Error('Another session has begun'));
        transport.write(found.before);
        const begun: Session = new Session({
          side: 'agent',
          transport,
          onStream: (stream) => this.onStream(stream, begun),
        });
        session = begun;
        this.#current = begun;
        onGreeting?.(begun);
      }
      session?.receive(found?.after ?? chunk);
    });
    input.once('close', () => session?.close(new Error('The worker has gone')));
  }

  /** Serves each connection to a loopback port as a byte stream. `onWorker` gets each one that has greeted. */
  listen(port: number, onWorker?: (socket: Socket) => void): void {
    const unauthenticated = new Set<Socket>();
    const server = createServer({ noDelay: true }, (socket) => {
      if (unauthenticated.size >= MAX_UNAUTHENTICATED) unauthenticated.values().next().value?.destroy();
      unauthenticated.add(socket.on('error', () => {}).once('close', () => unauthenticated.delete(socket)));
      this.serve(socket, socket, (session) => {
        unauthenticated.delete(socket);
        onWorker?.(socket);
        void session.closed.then(() => socket.destroy());
      });
    });
    server.listen(port, '127.0.0.1', () => server.on('error', () => {}));
  }
}
