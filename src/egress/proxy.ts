import { once } from 'node:events';
import type { Duplex } from 'node:stream';
import { TLSSocket } from 'node:tls';
import { readTlsClientHello } from 'read-tls-client-hello';
import { limits } from '../shared/limits.js';
import { hostOf, urlOf } from '../shared/network/rule.js';
import { allowRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';
import type { CertificateAuthority } from './certificate-authority.js';
import { PROXY_URL } from './client-setup.js';
import { Pacer } from './pacer.js';
import { MALFORMED, refuse } from './refusal.js';
import { type RequestDependencies, Requests } from './requests.js';
import type { Permit } from './rules.js';
import type { RecordedRequest } from './session.js';
import { tunnel } from './tunnel.js';

export interface ProxyDependencies extends RequestDependencies {
  certificateAuthority: CertificateAuthority;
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

  /**
   * Serves one connection from the sandbox. `origin` is set when the client does not know that it is talking
   * to a proxy, for example when npm connects directly to a package mirror's port on localhost.
   */
  accept(socket: Duplex, origin?: URL): void {
    this.#connections++;
    socket.once('close', () => this.#connections--);
    this.deps.session.track(socket, 'workload');
    if (this.#connections > limits.egressConnections) this.#rejectOverLimit(socket);
    else if (origin?.protocol === 'https:') this.#interceptTls(socket, origin).catch(() => socket.destroy());
    else this.#requests.serve(socket, origin);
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
    const secure = urlOf(`https://${hostAndPort}`);
    const plain = urlOf(`http://${hostAndPort}`);
    const isWellFormed = /^[^/?#@\\]+:\d+$/.test(hostAndPort);
    if (!secure || !plain || !isWellFormed) return refuse(socket, MALFORMED);
    // `URL` drops a default port, so `plain.port` is empty only for port 80. Log that port as http, and any
    // other as https.
    const request = connectionTo(plain.port ? secure : plain);

    let permit: Permit | undefined;
    try {
      await session.assertAuthorised();
      permit = rules.judgeConnection(secure, plain);
      // Check the address now: once the tunnel is open, the proxy cannot send the client a reason for a failure.
      if (permit) await dialer.locate(secure, permit.target);
    } catch (error) {
      return refuse(socket, await session.recordFailure(request, error));
    }
    socket.write('HTTP/1.1 200 Connection established\r\n\r\n');
    if (head.length > 0) socket.unshift(head);
    // Close our side if the client hangs up without sending a byte, so that the socket does not stay half
    // open.
    socket.once('end', () => {
      if (!socket.readableDidRead) socket.end();
    });
    const hello = await readTlsClientHello(socket).catch(() => undefined);

    // Without a TLS handshake, the tunnel carries plain HTTP.
    if (!hello) return this.#requests.serve(socket, plain);
    // A blocked connection was refused above. A permit lets TLS pass through unread; without one, the proxy
    // decrypts the connection and checks each request.
    if (!permit) return this.#interceptTls(socket, secure);
    await this.#pacer.wait(socket);
    if (socket.destroyed) return;
    await session.record(request, async (event) =>
      tunnel(await allowRequest(this.deps, secure, permit, event), socket, hello),
    );
    socket.destroy();
  }

  async #interceptTls(socket: Duplex, secure: URL): Promise<void> {
    const { session } = this.deps;
    await this.#pacer.wait(socket);
    if (socket.destroyed) return;
    const secureContext = await this.deps.certificateAuthority.contextFor(hostOf(secure));
    const inside = new TLSSocket(socket, { isServer: true, secureContext, ALPNProtocols: ['http/1.1'] });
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
