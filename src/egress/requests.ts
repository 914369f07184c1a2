import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { limits } from '../shared/limits.js';
import { urlOf } from '../shared/network/rule.js';
import type { RegistryName } from '../shared/network/targets.js';
import { type AllowedRequest, allowRequest, type EgressDependencies } from './allowed-request.js';
import { awsErrorFor } from './aws/error-answer.js';
import { forward } from './forward.js';
import { headBytes, pairsOf } from './headers.js';
import type { Pacer } from './pacer.js';
import type { Registry } from './packages/registry.js';
import { ReadPosts } from './read-posts.js';
import { MALFORMED, type Refusal, refuse } from './refusal.js';
import type { Rules } from './rules.js';
import { bridgeWebSocket } from './websocket.js';

/** How many requests one connection may send ahead of their responses. */
const MAX_PIPELINED = 32;

export interface RequestDependencies extends EgressDependencies {
  rules: Rules;
  registries: Partial<Record<RegistryName, Pick<Registry, 'serve'>>>;
}

/** Parses HTTP from a workload's connections, checks each request against the rules, and answers it. */
export class Requests {
  /** The origin of each connection that can reach only one, such as a tunnel after CONNECT. */
  readonly #origins = new WeakMap<Duplex, string>();
  /** The port of each connection whose requests name their host in the Host header. */
  readonly #ports = new WeakMap<Duplex, number>();
  readonly #queues = new WeakMap<Duplex, { length: number; last: Promise<void> }>();
  readonly #readPosts: ReadPosts;
  readonly #server = createServer({
    requestTimeout: 0,
    keepAliveTimeout: 0,
    requireHostHeader: false,
    maxHeaderSize: limits.headerBytes,
  })
    .on('request', (request, response) =>
      this.#enqueue(request.socket, () => this.#onRequest(request, response)),
    )
    .on('upgrade', (request, socket, head) =>
      this.#enqueue(socket, () => this.#onUpgrade(request, socket, head)),
    );

  constructor(
    private readonly deps: RequestDependencies,
    private readonly pacer: Pacer,
    onConnect: (hostAndPort: string, socket: Duplex, head: Buffer) => Promise<void>,
  ) {
    this.#readPosts = new ReadPosts(deps);
    this.#server.on('connect', ({ url }, socket, head) =>
      url === undefined || this.#origins.has(socket) || this.#ports.has(socket)
        ? refuse(socket, MALFORMED)
        : this.#enqueue(socket, () => onConnect(url, socket, head)),
    );
  }

  /** Starts to read HTTP requests from the socket. A request that gives only a path goes to `origin`. */
  serve(socket: Duplex, origin?: URL): void {
    if (socket.readableEnded) return void socket.destroy();
    if (origin) this.#origins.set(socket, origin.origin);
    this.#server.emit('connection', socket);
    socket.resume();
  }

  /** Like `serve`, for plain HTTP to an address that many host names share. */
  serveByHost(socket: Duplex, port: number): void {
    this.#ports.set(socket, port);
    this.serve(socket);
  }

  /** Runs a connection's requests one at a time, so that the limit on connections also bounds the work. */
  #enqueue(socket: Duplex, work: () => Promise<void>): void {
    const queue = this.#queues.get(socket) ?? { length: 0, last: Promise.resolve() };
    this.#queues.set(socket, queue);
    if (queue.length >= MAX_PIPELINED) return void socket.destroy();
    queue.length++;
    queue.last = queue.last
      .then(() => this.pacer.wait(socket))
      .then(() => (socket.destroyed ? undefined : work()))
      .catch(() => void socket.destroy())
      .finally(() => queue.length--);
  }

  async #onRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const refusal = await this.#ifAllowed(request, (allowedRequest) => {
      const registry = allowedRequest.permit.registry && this.deps.registries[allowedRequest.permit.registry];
      return registry
        ? registry.serve(allowedRequest, request, response)
        : forward(allowedRequest, request, response);
    });
    if (!refusal) return;
    if (response.headersSent) return void response.destroy();
    // Discard the rest of the body: a client that is still sending would not read the response.
    request.unpipe().resume();
    const { type, body } = awsErrorFor(request.headers, refusal) ?? {
      type: 'text/plain',
      body: refusal.text,
    };
    response.writeHead(refusal.status, STATUS_CODES[refusal.status], { 'Content-Type': type }).end(body);
  }

  async #onUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    if (request.headers.upgrade?.toLowerCase() === 'websocket' && request.method === 'GET') {
      const refusal = await this.#ifAllowed(request, (allowedRequest) =>
        bridgeWebSocket(allowedRequest, request, socket, head),
      );
      if (refusal) refuse(socket, refusal);
      return;
    }
    // A server may ignore any other upgrade, so the request is parsed again without its Upgrade header.
    const lines = pairsOf(request.rawHeaders).flatMap(([name, value]) =>
      /^upgrade$/i.test(name) ? [] : `${name}: ${value}`,
    );
    const start = `${request.method} ${request.url} HTTP/${request.httpVersion}`;
    socket.unshift(Buffer.concat([Buffer.from([start, ...lines, '', ''].join('\r\n'), 'latin1'), head]));
    this.#server.emit('connection', socket);
  }

  /**
   * Runs `work` if the rules allow the request. The checked URL is the one that is sent, whatever the Host header
   * says.
   */
  async #ifAllowed(
    request: IncomingMessage,
    work: (allowedRequest: AllowedRequest) => Promise<void>,
  ): Promise<Refusal | undefined> {
    const { session, rules, repositories } = this.deps;
    const { method, url: target, headers, socket } = request;
    const url = target && this.#urlOf(target, request);
    if (!method || !url) return MALFORMED;
    // Tells a workload that disconnected from an upstream failure. An upstream failure also destroys this
    // socket, but then `socket.errored` is that same error.
    const isAbandoned = (error: unknown): boolean =>
      socket.readableEnded || (socket.destroyed && socket.errored !== error);
    return session.record({ method, url, isAbandoned }, async (event) => {
      const intent = { url, method, headers, repositories };
      const permit = rules.judge({ ...intent, isKnownRead: await this.#readPosts.isRead(intent, request) });
      const allowedRequest = await allowRequest(this.deps, url, permit, event);
      await session.meter.charge(event, 'sentBytes', headBytes(request));
      await work(allowedRequest);
    });
  }

  /**
   * The request's full URL. A request that gives only a path, such as `GET /x`, is for its connection's
   * origin.
   */
  #urlOf(target: string, { socket, headers }: IncomingMessage): URL | undefined {
    if (!target.startsWith('/')) return urlOf(target.replace(/^ws/i, 'http'));
    const port = this.#ports.get(socket);
    const host = /^([\w.-]+)(:\d+)?$/.exec(headers.host ?? '')?.[1];
    const origin = port && host ? `http://${host}:${port}` : this.#origins.get(socket);
    return origin === undefined ? undefined : urlOf(origin + target);
  }
}
