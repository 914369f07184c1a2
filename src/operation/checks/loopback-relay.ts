import { createServer, type IncomingMessage, type ServerResponse, request as send } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { Blocked } from '../../egress/blocked.js';
import type { EgressClient } from '../../egress/egress-client.js';
import { endToEndHeaders, outgoingHeaders } from '../../egress/headers.js';
import { refuse } from '../../egress/refusal.js';
import type { Sandbox } from '../../sandboxes/provider.js';
import { limits } from '../../shared/limits.js';
import { isWrite } from '../../shared/network/intent.js';

/**
 * A connection that sends no request within this time is refused. In some protocols, such as MySQL's, the
 * server speaks first, so the client would otherwise hang until the probe times out.
 */
const REQUEST_WITHIN_MS = 5000;
/** Limits concurrent requests, because each uses a host process while its connection is being opened. */
const REQUESTS_AT_ONCE = 64;

const READ_ONLY_MESSAGE =
  "A probe may only read from its environment's servers, by GET or HEAD in plain HTTP.";

interface Connection {
  port: number;
  state: 'silent' | 'http' | 'refused';
}

/** Relays a probe's HTTP GET and HEAD requests to the servers in its environment, and refuses all other traffic. */
export class LoopbackRelay {
  readonly #connections = new Map<Duplex, Connection>();
  #requests = 0;
  readonly #server = createServer({
    requestTimeout: 0,
    keepAliveTimeout: 0,
    requireHostHeader: false,
    maxHeaderSize: limits.headerBytes,
  })
    .on('request', (request, response) => this.#answer(request, response).catch(() => response.destroy()))
    .on('connect', (_, socket) => this.#refuseConnection(socket))
    .on('clientError', ({ code }: NodeJS.ErrnoException, socket) =>
      code?.startsWith('HPE_') ? this.#refuseConnection(socket) : socket.destroy(),
    );

  constructor(
    private readonly environment: Sandbox,
    private readonly record: Pick<EgressClient, 'recordBlocked'>,
  ) {}

  accept(socket: Duplex, port: number): void {
    socket.on('error', () => {});
    if (this.#connections.size >= limits.egressConnections) return void socket.destroy();
    const connection: Connection = { port, state: 'silent' };
    this.#connections.set(socket, connection);
    const timer = setTimeout(
      () => connection.state === 'silent' && this.#refuseConnection(socket),
      REQUEST_WITHIN_MS,
    );
    socket.once('close', () => {
      clearTimeout(timer);
      this.#connections.delete(socket);
    });
    this.#server.emit('connection', socket);
    socket.resume();
  }

  close(): void {
    for (const socket of this.#connections.keys()) socket.destroy();
  }

  async #answer(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const { method = '', url: path = '', headers, socket } = request;
    const connection = this.#connections.get(socket);
    if (!connection) return;
    connection.state = 'http';
    const url = urlAt(connection.port, path);
    if (!path.startsWith('/') || isWrite({ url, method, headers })) {
      request.resume();
      const text = await this.#recordRefusal(method, url);
      return void response.writeHead(403, { 'Content-Type': 'text/plain' }).end(text);
    }
    if (this.#requests >= REQUESTS_AT_ONCE) {
      const text = `Writ relays ${REQUESTS_AT_ONCE} of a probe's requests at once. Send fewer.\n`;
      return void response.writeHead(503, { 'Content-Type': 'text/plain' }).end(text);
    }
    this.#requests++;
    await this.#relay(request, response, connection.port).finally(() => this.#requests--);
  }

  /** Sends each request on a new connection with new framing, so that a write cannot be smuggled in a read's body. */
  async #relay(request: IncomingMessage, response: ServerResponse, port: number): Promise<void> {
    const { host, 'content-length': length, 'transfer-encoding': chunked } = request.headers;
    const connection = await this.environment.provider.dial(this.environment.id, port);
    try {
      if (request.socket.destroyed) return;
      response.once('close', () => connection.destroy());
      const answer = await new Promise<IncomingMessage>((resolve, reject) => {
        const headers = {
          ...outgoingHeaders(
            request,
            chunked ? { 'transfer-encoding': 'chunked' } : { 'content-length': length },
          ),
          host: host ?? `localhost:${port}`,
        };
        const { method, url: path } = request;
        const createConnection = (): Socket => connection as Socket;
        const options = { method, path, headers, createConnection, maxHeaderSize: limits.headerBytes };
        request.pipe(send(options, resolve).on('error', reject).on('close', reject));
      });
      const size = answer.headers['content-length'];
      const kept = [...endToEndHeaders(answer).flat(), ...(size ? ['Content-Length', size] : [])];
      response.writeHead(answer.statusCode ?? 502, answer.statusMessage, kept).flushHeaders();
      await pipeline(answer, response);
    } finally {
      connection.destroy();
    }
  }

  /** Refuses a connection that is not HTTP, since Writ cannot tell reads from writes in other protocols. */
  #refuseConnection(socket: Duplex): void {
    const connection = this.#connections.get(socket);
    // Refuse only once: the HTTP parser reports each further chunk as another error.
    if (!connection || connection.state === 'refused') return;
    connection.state = 'refused';
    void this.#recordRefusal('CONNECT', urlAt(connection.port, '')).then((text) =>
      refuse(socket, { status: 403, text }),
    );
  }

  #recordRefusal(method: string, url: URL): Promise<string> {
    return this.record.recordBlocked(method, url, new Blocked('read_only', { detail: READ_ONLY_MESSAGE }));
  }
}

function urlAt(port: number, path: string): URL {
  return new URL(`http://localhost:${port}${path.startsWith('/') ? path : ''}`);
}
