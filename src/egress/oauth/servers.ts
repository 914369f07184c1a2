import type { IncomingMessage } from 'node:http';
import type { Duplex } from 'node:stream';
import { MiB } from '../../shared/limits.js';
import { hostOf, LOOPBACK_NAMES, urlOf } from '../../shared/network/rule.js';
import { fillSecrets } from '../../shared/secrets/template.js';
import { requireSecretValue, type Secrets } from '../../stores/secrets.js';
import type { LoginOwner } from '../../stores/target-logins.js';
import { Blocked } from '../blocked.js';
import type { DeclaredHost, Dialer, DialerDependencies } from '../dialer.js';
import { basicAuthorization } from '../minting.js';
import type { EgressSettings } from '../settings.js';
import { type Outgoing, readWhole, Upstream } from '../upstream.js';
import type { LoginTarget } from './login-target.js';

export const ANSWER_WITHIN_MS = 20_000;

export interface LoginDependencies {
  secrets: Secrets;
  settings: EgressSettings;
  createDialer(own: Pick<DialerDependencies, 'proxyHeaders' | 'track'>): Dialer;
}

interface Call extends Pick<Outgoing, 'method' | 'beforeSend'> {
  headers: Record<string, string>;
  body?: string;
}

const isLoopback = (url: URL): boolean => LOOPBACK_NAMES.includes(hostOf(url));

/**
 * Reaches the servers of one login. Its connections belong to no operation: if a cancel cut a refresh short, the
 * new refresh token would be lost.
 */
export class LoginServers {
  readonly #sockets = new Set<Duplex>();
  readonly #upstream: Upstream;

  private constructor(
    private readonly deps: LoginDependencies,
    private readonly owner: LoginOwner,
    readonly target: LoginTarget,
  ) {
    const { basic } = deps.settings.proxy ?? {};
    const proxyHeaders = async (): Promise<Record<string, string>> =>
      basic
        ? {
            'proxy-authorization': basicAuthorization(
              await this.fill(basic.user),
              await this.fill(basic.password),
            ),
          }
        : {};
    const track = (socket: Duplex): void => void this.#sockets.add(socket.on('error', () => {}));
    this.#upstream = new Upstream(deps.createDialer({ proxyHeaders, track }));
  }

  /** Runs `work`, and then closes every connection that it opened. */
  static async use<T>(
    deps: LoginDependencies,
    owner: LoginOwner,
    target: LoginTarget,
    work: (servers: LoginServers) => Promise<T>,
  ): Promise<T> {
    const servers = new LoginServers(deps, owner, target);
    try {
      return await work(servers);
    } finally {
      for (const socket of servers.#sockets) socket.destroy();
    }
  }

  /** Replaces each secret reference with the value that the login's owner has stored. */
  fill(template: string): Promise<string> {
    const { tenant, user } = this.owner;
    return fillSecrets(template, async (name) =>
      requireSecretValue(await this.deps.secrets.visibleTo({ tenant, onBehalfOf: user }), name),
    );
  }

  /** Throws unless the URL is HTTPS, or is plain HTTP on a host that the operator chose. */
  check(address: string | URL): URL {
    const url = urlOf(String(address));
    if (url && (url.protocol === 'https:' || this.#declared(url))) return url;
    throw new Error(
      `${url?.origin ?? 'An address that the server gave'} is not HTTPS. If you trust it, name it as oauth.issuer`,
    );
  }

  /** Sends one request, and follows no redirect. */
  async send(address: string | URL, { body, headers, ...call }: Call): Promise<IncomingMessage> {
    const url = this.check(address);
    const length = body !== undefined && { 'content-length': Buffer.byteLength(body) };
    const signal = AbortSignal.timeout(ANSWER_WITHIN_MS);
    try {
      return await this.#upstream.send({
        ...call,
        url,
        declared: this.#declared(url),
        headers: { 'user-agent': 'writ', accept: 'application/json', ...headers, ...length },
        body: body === undefined ? undefined : (sink) => sink.end(body),
        signal,
      });
    } catch (error) {
      if (error instanceof Blocked && error.reason === 'private_address')
        throw new Error(`${url.origin} has a private address. If you trust it, name it as oauth.issuer`);
      if (signal.aborted) throw new Error(`${url.origin} did not answer in time`);
      throw error instanceof AggregateError ? error.errors[0] : error;
    }
  }

  /** `fetch`, for the MCP SDK's discovery and registration. */
  readonly fetch = async (url: string | URL, init: RequestInit = {}): Promise<Response> => {
    const answer = await this.send(url, {
      method: init.method ?? 'GET',
      headers: Object.fromEntries(new Headers(init.headers)),
      body: init.body?.toString(),
    });
    const content = await readWhole(answer, MiB);
    const headers = answer.headers.location ? { location: answer.headers.location } : undefined;
    return new Response(content.length > 0 ? content : null, { status: answer.statusCode, headers });
  };

  /**
   * The connection settings of a host that writ.yaml names. Any other host was named by a server, and so must be
   * public. The exception is a target on loopback, which may have its authorization server there too.
   */
  #declared(url: URL): DeclaredHost | undefined {
    const { origin, oauth, connectTo, ca } = this.target;
    if (url.origin === origin) return { connectTo, ca };
    const named = [oauth?.issuer, oauth?.authorizationUrl, oauth?.tokenUrl];
    if (named.some((one) => one && new URL(one).origin === url.origin))
      return { connectTo: oauth?.connectTo, ca: oauth?.ca };
    return isLoopback(new URL(origin)) && isLoopback(url) ? { ca } : undefined;
  }
}
