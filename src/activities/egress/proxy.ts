import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse, STATUS_CODES } from 'node:http';
import type { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import { readTlsClientHello } from 'read-tls-client-hello';
import { limits } from '../../shared/limits.js';
import type { EgressEvent } from '../../shared/network/events.js';
import { hostOf } from '../../shared/network/rule.js';
import type { RegistryName } from '../../shared/network/targets.js';
import type { Authority } from './authority.js';
import { forward } from './forward.js';
import { headBytes, pairsOf } from './headers.js';
import type { Registry } from './packages/registry.js';
import type { Passage, WayOut } from './passage.js';
import type { Permit, Rules } from './rules.js';
import type { Asked, Refusal } from './session.js';
import { tunnel } from './tunnel.js';
import { bridgeWebSocket } from './websocket.js';

export interface ProxyParts extends WayOut {
  rules: Rules;
  authority: Authority;
  registries: Partial<Record<RegistryName, Registry>>;
}

const MALFORMED: Refusal = {
  status: 400,
  text: "This is Writ's proxy. Ask it for a whole http or https URL.\n",
};

/** The HTTP proxy that one process sees. It listens nowhere: its provider hands it connections. */
export class EgressProxy {
  /** For a connection that came through CONNECT, where its requests go. */
  readonly #origins = new WeakMap<Duplex, string>();
  #connections = 0;
  readonly #server = createServer({
    requestTimeout: 0,
    keepAliveTimeout: 0,
    requireHostHeader: false,
    maxHeaderSize: 65_536,
  })
    .on('request', (request, response) => this.#onRequest(request, response))
    .on('connect', (request, socket, head) =>
      this.#onConnect(request, socket, head).catch(() => socket.destroy()),
    )
    .on('upgrade', (request, socket, head) => this.#onUpgrade(request, socket, head));

  constructor(private readonly parts: ProxyParts) {}

  /** `origin` is given for a connection that a client believes to be made to that origin itself. */
  accept(socket: Duplex, origin?: URL): void {
    this.#connections++;
    socket.once('close', () => this.#connections--);
    this.parts.session.track(socket, 'workload');
    if (this.#connections > limits.egressConnections) socket.destroy();
    else if (!origin) this.#server.emit('connection', socket);
    else if (origin.protocol === 'http:') this.#serve(socket, origin);
    else this.#openTls(socket, origin).catch(() => socket.destroy());
  }

  async #onRequest(request: IncomingMessage, response: ServerResponse): Promise<void> {
    const refusal = await this.#judged(request, (passage) => {
      const registry = passage.permit.registry && this.parts.registries[passage.permit.registry];
      return registry ? registry.serve(passage, request, response) : forward(passage, request, response);
    });
    if (!refusal) return;
    if (response.headersSent) return void response.destroy();
    // A client that is still sending would not read the answer.
    request.unpipe().resume();
    response
      .writeHead(refusal.status, STATUS_CODES[refusal.status], { 'Content-Type': 'text/plain' })
      .end(refusal.text);
  }

  async #onUpgrade(request: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    if (request.headers.upgrade?.toLowerCase() === 'websocket' && request.method === 'GET') {
      const refusal = await this.#judged(request, (passage) =>
        bridgeWebSocket(passage, request, socket, head),
      );
      if (refusal) refuse(socket, refusal);
      return;
    }
    // Any other upgrade is an offer that a server may ignore, so the request is read again without it.
    const lines = pairsOf(request.rawHeaders).flatMap(([name, value]) =>
      /^upgrade$/i.test(name) ? [] : `${name}: ${value}`,
    );
    const start = `${request.method} ${request.url} HTTP/${request.httpVersion}`;
    socket.unshift(Buffer.concat([Buffer.from([start, ...lines, '', ''].join('\r\n'), 'latin1'), head]));
    this.#server.emit('connection', socket);
  }

  async #onConnect({ url: authority = '' }: IncomingMessage, socket: Duplex, head: Buffer): Promise<void> {
    const { session, rules, dialler } = this.parts;
    const [secure, plain] = [urlOf(`https://${authority}`), urlOf(`http://${authority}`)];
    const isWellFormed = /^[^/?#@\\]+:\d+$/.test(authority) && !this.#origins.has(socket);
    if (!secure || !plain || !isWellFormed) return refuse(socket, MALFORMED);
    const asked = connectionTo(plain.port ? secure : plain);

    let permit: Permit | undefined;
    try {
      await session.assertAuthorised();
      permit = rules.judgeConnection(secure, plain);
      // Once a tunnel is open, there is no way left to say why it fails.
      if (permit) await dialler.locate(secure, permit.target);
    } catch (error) {
      return refuse(socket, (await session.record(asked, () => Promise.reject(error))) ?? MALFORMED);
    }
    socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
    if (head.length > 0) socket.unshift(head);
    socket.once('end', () => socket.readableDidRead || socket.end());
    const hello = await readTlsClientHello(socket).catch(() => undefined);

    if (!hello) return this.#serve(socket, plain);
    if (!permit) return this.#openTls(socket, secure);
    await session.record(asked, async (event) =>
      tunnel(await this.#passage(secure, permit, event), socket, hello),
    );
    socket.destroy();
  }

  async #openTls(socket: Duplex, secure: URL): Promise<void> {
    const { session } = this.parts;
    const secureContext = await this.parts.authority.contextFor(hostOf(secure));
    const inside = new TLSSocket(socket, { isServer: true, secureContext, ALPNProtocols: ['http/1.1'] });
    session.track(inside, 'workload');
    const failure = await once(inside, 'secure').then(
      () => undefined,
      (error: Error) => error,
    );
    if (!failure) return this.#serve(inside, secure);
    socket.destroy();
    const advice =
      "A client gave up on the proxy's certificate. Make it trust the file that SSL_CERT_FILE names";
    if (/alert/i.test(failure.message))
      await session.record(connectionTo(secure), () => Promise.reject(new Error(advice)));
  }

  #serve(socket: Duplex, { origin }: URL): void {
    if (socket.readableEnded) return void socket.destroy();
    this.#origins.set(socket, origin);
    this.#server.emit('connection', socket);
    socket.resume();
  }

  /** The URL that is judged is the one that is sent, whatever the Host header says. */
  async #judged(
    request: IncomingMessage,
    work: (passage: Passage) => Promise<void>,
  ): Promise<Refusal | undefined> {
    const { session, rules } = this.parts;
    const { method = '', url: given = '', headers, socket } = request;
    const url = urlOf(
      given.startsWith('/') ? (this.#origins.get(socket) ?? '') + given : given.replace(/^ws/i, 'http'),
    );
    if (!url) return MALFORMED;
    // A failure of the other side reaches this socket too, as the very same error.
    const isAbandoned = (error: unknown): boolean =>
      socket.readableEnded || (socket.destroyed && socket.errored !== error);
    return session.record({ method, url, isAbandoned }, async (event) => {
      const passage = await this.#passage(url, rules.judge({ url, method, headers }), event);
      await session.meter.pass(event, 'sentBytes', headBytes(request));
      await work(passage);
    });
  }

  async #passage(url: URL, permit: Permit, event: EgressEvent): Promise<Passage> {
    const { session } = this.parts;
    Object.assign(event, { rule: session.known.maskText(permit.rule), target: permit.name });
    // A write is in the record before it is sent, so that no crash can hide it.
    if (permit.writes) await session.trace.save();
    await session.assertAuthorised();
    return { ...this.parts, url, permit, event };
  }
}

const connectionTo = (url: URL): Asked => ({ method: 'CONNECT', url, isAbandoned: () => false });

function urlOf(text: string): URL | undefined {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) return undefined;
  const url = new URL(text);
  Object.assign(url, { hostname: url.hostname.replace(/\.$/, ''), username: '', password: '', hash: '' });
  return url.hostname.endsWith('.') ? undefined : url;
}

function refuse(socket: Duplex, { status, text }: Refusal): void {
  const head = [
    `HTTP/1.1 ${status} ${STATUS_CODES[status]}`,
    'Connection: close',
    'Content-Type: text/plain',
  ];
  socket.resume().end([...head, `Content-Length: ${Buffer.byteLength(text)}`, '', text].join('\r\n'));
}
