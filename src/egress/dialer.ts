import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import { connect as connectTcp, isIP, type LookupFunction, type OnReadOpts, type Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { connect as connectTls, createSecureContext, type SecureContext } from 'node:tls';
import { coversHost, hostOf, isAddress, portOf } from '../shared/network/rule.js';
import { assertReachable, classifyAddress, classifyHost } from './addresses.js';
import { BulkSocket } from './bulk-socket.js';
import type { Resolve } from './resolver.js';
import type { EgressSettings } from './settings.js';

const CONNECT_WITHIN_MS = 30_000;
const ADDRESSES_KEPT_MS = 30_000;

/**
 * The connection settings of a host that writ.yaml names, such as a target. Only such a host may have a
 * private address.
 */
export interface DeclaredHost {
  connectTo?: string;
  ca?: string;
}

/** The server or company proxy to connect to, with addresses that have passed the checks. */
export interface Hop {
  addresses: string[];
  port: number;
  /** Set when the hop is the company proxy. */
  proxy?: URL;
}

export interface DialerDependencies extends Pick<EgressSettings, 'proxy' | 'ownPorts'> {
  resolve: Resolve;
  /** The certificate authorities to trust for a host that has no `ca` of its own. */
  trusted(): SecureContext;
  /** The headers that authenticate Writ to the company proxy. */
  proxyHeaders(): Promise<Record<string, string>>;
  /** Receives every new socket, so that the session can close them all. */
  track(socket: Duplex): void;
}

/** Opens every connection that leaves Writ for an operation, and only to addresses that have passed the checks. */
export class Dialer {
  readonly #resolved = new Map<string, { addresses: Promise<string[]>; at: number }>();
  /** TLS contexts, keyed by a target's `ca`. Creating a context costs more than the handshake that uses it. */
  readonly #contexts = new Map<string, SecureContext>();

  constructor(readonly deps: DialerDependencies) {}

  /** Resolves the URL's host, checks its addresses, and chooses between a direct connection and the company proxy. */
  async locate(url: URL, declared?: DeclaredHost): Promise<Hop> {
    const destination = declared?.connectTo ? new URL(`${url.protocol}//${declared.connectTo}`) : url;
    const { addresses, port, isPublic } = await this.#check(destination, {
      isDeclared: declared !== undefined,
    });
    const { proxy } = this.deps;
    const isDirect =
      !proxy || !isPublic || proxy.except.some((hosts) => coversHost(hosts, hostOf(destination)));
    if (isDirect || declared?.connectTo) return requireAddress(destination, { addresses, port });
    const proxyUrl = new URL(proxy.url);
    return requireAddress(proxyUrl, {
      ...(await this.#check(proxyUrl, { isDeclared: true })),
      proxy: proxyUrl,
    });
  }

  /** Connects to the hop itself, without asking a company proxy for a tunnel. */
  async dial({ addresses, port, proxy }: Hop, signal?: AbortSignal, onread?: OnReadOpts): Promise<Socket> {
    const all = addresses.map((address) => ({ address, family: isIP(address) }));
    // Give Node the checked addresses. A second DNS look-up could return others.
    const lookup: LookupFunction = (_name, _options, done) => done(null, all);
    const options = { host: 'checked.invalid', port, lookup, autoSelectFamily: true, noDelay: true };
    const socket = await this.#ready(connectTcp({ ...options, onread }), 'connect', signal);
    return proxy?.protocol === 'https:' ? this.#secure(socket, proxy, undefined, signal) : socket;
  }

  /** Like `dial`, for a hop that is not a company proxy, and a connection that may carry a large download. */
  dialForBulk(hop: Hop): Promise<BulkSocket> {
    return BulkSocket.open((onread) => this.dial(hop, undefined, onread));
  }

  /** Opens a TCP connection to the URL's host, tunnelled through the company proxy if that is the hop. */
  async connect(url: URL, hop: Hop, signal?: AbortSignal): Promise<Socket> {
    const socket = await this.dial(hop, signal);
    if (!hop.proxy) return socket;
    const path = `${url.hostname}:${portOf(url)}`;
    const headers = { host: path, ...(await this.deps.proxyHeaders()) };
    const connecting = request({ method: 'CONNECT', path, headers, createConnection: () => socket }).end();
    // An error may still arrive after `signal` has aborted the wait.
    connecting.on('error', () => {});
    const fail = (what: string): Error =>
      new Error(`The company proxy ${what}. Check egress.proxy in writ.yaml`);
    const timer = setTimeout(() => connecting.destroy(fail('did not answer in time')), CONNECT_WITHIN_MS);
    try {
      const [{ statusCode }, , head] = (await once(connecting, 'connect', { signal })) as [
        IncomingMessage,
        Socket,
        Buffer,
      ];
      if (statusCode !== 200) throw fail(`answered ${statusCode}`);
      // The greeting of a server that speaks first, as in SSH, can arrive together with the proxy's answer.
      socket.unshift(head);
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    } finally {
      clearTimeout(timer);
    }
  }

  /** Like `connect`, with verified TLS for https. */
  async open(url: URL, hop: Hop, declared?: DeclaredHost, signal?: AbortSignal): Promise<Socket> {
    const socket = await this.connect(url, hop, signal);
    return url.protocol === 'https:' ? this.#secure(socket, url, declared?.ca, signal) : socket;
  }

  /** Returns a TLS context that trusts only `ca`, or the default authorities if there is no `ca`. */
  trustFor(ca?: string): SecureContext {
    if (!ca) return this.deps.trusted();
    const context = this.#contexts.get(ca) ?? createSecureContext({ ca });
    this.#contexts.set(ca, context);
    return context;
  }

  async #check(url: URL, { isDeclared }: { isDeclared: boolean }): Promise<Hop & { isPublic: boolean }> {
    const host = hostOf(url);
    const port = portOf(url);
    const isOwnPort = this.deps.ownPorts.includes(port);
    assertReachable(classifyHost(host), { isDeclared, isOwnPort });
    const cached = this.#resolved.get(host);
    const entry =
      cached && Date.now() - cached.at < ADDRESSES_KEPT_MS
        ? cached
        : { addresses: this.deps.resolve(host), at: Date.now() };
    this.#resolved.set(host, entry);
    const addresses = await entry.addresses;
    if (addresses.length === 0) this.#resolved.delete(host);
    const kinds = addresses.map((address) => classifyAddress(address));
    for (const kind of kinds) assertReachable(kind, { isDeclared, isOwnPort });
    return { addresses, port, isPublic: kinds.every((kind) => kind === 'public') };
  }

  #secure(socket: Socket, url: URL, ca?: string, signal?: AbortSignal): Promise<Socket> {
    const host = hostOf(url);
    const options = {
      socket,
      host,
      servername: isAddress(host) ? undefined : host,
      secureContext: this.trustFor(ca),
      // Set explicitly, so that NODE_TLS_REJECT_UNAUTHORIZED cannot turn verification off.
      rejectUnauthorized: true,
    };
    return this.#ready(connectTls(options), 'secureConnect', signal);
  }

  async #ready(socket: Socket, event: string, signal?: AbortSignal): Promise<Socket> {
    const timer = setTimeout(
      () =>
        socket.destroy(
          Object.assign(new Error('The server did not accept a connection in time'), { code: 'ETIMEDOUT' }),
        ),
      CONNECT_WITHIN_MS,
    );
    const ready = once(socket, event, { signal }).finally(() => clearTimeout(timer));
    this.deps.track(socket);
    await ready;
    return socket;
  }
}

function requireAddress(url: URL, hop: Hop): Hop {
  if (hop.addresses.length > 0) return hop;
  throw new Error(`No address was found for ${hostOf(url)}`);
}
