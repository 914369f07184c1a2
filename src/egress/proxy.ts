import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import type { TlsClientHelloMessage } from 'read-tls-client-hello';
import type { ClientConnection } from '../sandboxes/connections.js';
import { limits } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { hostOf, urlOf } from '../shared/network/rule.js';
import { type TcpTarget, urlOfTarget } from '../shared/network/targets.js';
import { allowRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';
import type { CertificateAuthority } from './certificate-authority.js';
import { PROXY_URL } from './client-setup.js';
import { nameAskedFor, readHello, serverNameIn } from './first-bytes.js';
import { Pacer } from './pacer.js';
import { MALFORMED, refuse } from './refusal.js';
import { type RequestDependencies, Requests } from './requests.js';
import type { Permit } from './rules.js';
import type { RecordedRequest } from './session.js';
import { relay, tunnel } from './tunnel.js';

export interface ProxyDependencies extends RequestDependencies {
  certificateAuthority: CertificateAuthority;
}

/** Where a direct connection went. `host` is absent for an address that many names share. */
export interface DirectDestination {
  host?: string;
  port: number;
}

/** A connection's host and port as an https and an http URL, since the connection may carry either. */
interface Urls {
  secure: URL;
  plain: URL;
  request: RecordedRequest;
}

/** The HTTP proxy for one process. It opens no port: the sandbox's provider passes connections to `accept`. */
export class EgressProxy {
  readonly #requests: Requests;
  readonly #pacer = new Pacer();
  #connections = 0;
  #hasOverflowed = false;

  constructor(private readonly deps: ProxyDependencies) {
    this.#requests = new Requests(deps, this.#pacer, (hostAndPort, socket, head) =>
      this.#onConnect(hostAndPort, socket, head),
    );
  }

  /** Serves a connection to the proxy's own port. */
  accept(socket: Duplex): void {
    if (this.#admit(socket)) this.#requests.serve(socket);
  }

  /** Serves a connection that a tool made to a host's address in the sandbox, knowing nothing of the proxy. */
  acceptDirect(socket: Duplex, destination: DirectDestination): void {
    if (this.#admit(socket)) this.#serveDirect(socket, destination).catch(() => socket.destroy());
  }

  /** Records a direct connection to a port that no rule names, and closes it. */
  refuseDirect(socket: Duplex, destination: DirectDestination): void {
    if (!this.#admit(socket)) return;
    const { session, rules } = this.deps;
    const record = async (): Promise<void> => {
      const host = destination.host ?? (await nameAskedFor(socket));
      const urls = host && urlsOf(`${host}:${destination.port}`);
      if (!urls) return;
      try {
        if (!rules.judgeTcp(urls.secure)) rules.judgeConnection(urls.secure, urls.plain);
        const detail =
          'A tool that ignores the proxy variables reaches only ports 80 and 443, and those that a rule names.';
        throw new Blocked('not_allowed', { rule: `${host}:${destination.port}`, detail });
      } catch (error) {
        await session.recordFailure(urls.request, error);
      }
    };
    void record()
      .catch(() => {})
      .finally(() => socket.destroy());
  }

  /** Counts a new connection. Returns false, and closes the connection, if the process has too many. */
  #admit(socket: Duplex): boolean {
    if (socket.destroyed) return false;
    this.#connections++;
    socket.once('close', () => this.#connections--);
    this.deps.session.track(socket, 'workload');
    if (this.#connections <= limits.egressConnections) return true;
    this.#rejectOverLimit(socket);
    return false;
  }

  /** Only the first rejection is recorded, so that a flood does not use up the operation's request limit. */
  #rejectOverLimit(socket: Duplex): void {
    socket.destroy();
    if (this.#hasOverflowed) return;
    this.#hasOverflowed = true;
    const detail = `A process may hold ${limits.egressConnections} connections. Open fewer at once.`;
    void this.deps.session.recordFailure(
      connectionTo(new URL(PROXY_URL)),
      new Blocked('request_limit', { detail }),
    );
  }

  async #onConnect(hostAndPort: string, socket: Duplex, head: Buffer): Promise<void> {
    const { session, rules, dialer } = this.deps;
    const urls = urlsOf(hostAndPort);
    if (!urls) return refuse(socket, MALFORMED);
    const { secure, plain, request } = urls;

    let permit: Permit | undefined;
    try {
      await session.assertAuthorised();
      permit = rules.judgeTcp(secure) ?? rules.judgeConnection(secure, plain);
      // Check the address now: once the tunnel is open, the proxy cannot send the client a reason for a failure.
      if (permit) await dialer.locate(secure, permit.target ?? permit.tcpTarget);
    } catch (error) {
      return refuse(socket, await session.recordFailure(request, error));
    }
    socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
    if (head.length > 0) socket.unshift(head);
    if (permit?.tcpTarget) return this.#relayTcp(socket, permit.tcpTarget, permit);
    const hello = await readHello(socket);
    // Without a TLS handshake, the tunnel carries plain HTTP.
    return hello ? this.#serveTls(socket, urls, hello, permit) : this.#requests.serve(socket, plain);
  }

  async #serveDirect(socket: Duplex, { host, port }: DirectDestination): Promise<void> {
    const { session, rules } = this.deps;
    let urls = host === undefined ? undefined : urlsOf(`${host}:${port}`);
    try {
      // Check for raw TCP before reading, because its server may be the first to speak.
      const permit = urls && rules.judgeTcp(urls.secure);
      if (permit?.tcpTarget) return await this.#relayTcp(socket, permit.tcpTarget, permit);
      const hello = await readHello(socket);
      if (!hello)
        return urls ? this.#requests.serve(socket, urls.plain) : this.#requests.serveByHost(socket, port);
      const name = serverNameIn(hello);
      urls ??= name === undefined ? undefined : urlsOf(`${name}:${port}`);
      if (!urls) return void socket.destroy();
      await this.#serveTls(socket, urls, hello, rules.judgeConnection(urls.secure, urls.plain));
    } catch (error) {
      if (urls) await session.recordFailure(urls.request, error);
      socket.destroy();
    }
  }

  /** A permit lets TLS pass through unread. Without one, the proxy decrypts the connection and checks each request. */
  #serveTls(
    socket: Duplex,
    { secure, request }: Urls,
    hello: TlsClientHelloMessage,
    permit?: Permit,
  ): Promise<void> {
    if (!permit) return this.#interceptTls(socket, secure);
    return this.#passThrough(socket, request, async (event) =>
      tunnel(await allowRequest(this.deps, secure, permit, event), socket, hello),
    );
  }

  #relayTcp(socket: Duplex, target: TcpTarget, permit: Permit): Promise<void> {
    const url = urlOfTarget(target);
    return this.#passThrough(socket, connectionTo(url), async (event) =>
      relay(await allowRequest(this.deps, url, permit, event), socket),
    );
  }

  /** Records a connection that the proxy does not read as one event. */
  async #passThrough(
    socket: Duplex,
    request: RecordedRequest,
    work: (event: EgressEvent) => Promise<void>,
  ): Promise<void> {
    await this.#pacer.wait(socket);
    if (socket.destroyed) return;
    await this.deps.session.record(request, work);
    socket.destroy();
  }

  async #interceptTls(socket: ClientConnection, secure: URL): Promise<void> {
    const { session } = this.deps;
    await this.#pacer.wait(socket);
    if (socket.destroyed) return;
    const secureContext = await this.deps.certificateAuthority.contextFor(hostOf(secure));
    const inside = new TLSSocket(socket, { isServer: true, secureContext, ALPNProtocols: ['http/1.1'] });
    Object.assign(inside, { isClientConnected: socket.isClientConnected });
    session.track(inside, 'workload');
    const failure = await once(inside, 'secure').then(
      () => undefined,
      (error: Error) => error,
    );
    if (!failure) return this.#requests.serve(inside, secure);
    socket.destroy();
    const advice =
      "A client gave up on the proxy's certificate. Make it trust the file that SSL_CERT_FILE names";
    if (/alert/i.test(failure.message)) await session.recordFailure(connectionTo(secure), new Error(advice));
  }
}

const connectionTo = (url: URL): RecordedRequest => ({ method: 'CONNECT', url, isAbandoned: () => false });

/** Returns undefined unless the text is a host and a port. */
function urlsOf(hostAndPort: string): Urls | undefined {
  const secure = urlOf(`https://${hostAndPort}`);
  const plain = urlOf(`http://${hostAndPort}`);
  if (!secure || !plain || !/^[^/?#@\\]+:\d+$/.test(hostAndPort)) return undefined;
  // `URL` drops a default port, so `plain.port` is empty only for port 80. Log that port as http, and any
  // other as https.
  return { secure, plain, request: connectionTo(plain.port ? secure : plain) };
}
