import type { Socket as UdpSocket } from 'node:dgram';
import { readFile } from 'node:fs/promises';
import { Server, type Socket } from 'node:net';
import { Dispatcher } from '../../../guest/network/dispatcher.js';
import {
  DNS_PORT,
  type Endpoint,
  isLoopback,
  LOCALHOST,
  NAME_SERVER,
} from '../../../guest/network/endpoint.js';
import { OpenSockets } from '../../../guest/network/open-sockets.js';
import { Senders } from '../../../guest/network/senders.js';
import { logFailure } from '../../../shared/background-failure.js';
import { KeyedMutex } from '../../../shared/keyed-mutex.js';
import type { NetworkHandler, NetworkListener, ProcessSelector } from '../../connections.js';
import { inNetworkOf } from '../holder.js';
import type { Host } from '../host.js';
import { asClientConnection, bindInSandbox, portInUse, type SocketAddress } from '../sockets.js';
import {
  CATCH_ALL_ADDRESS,
  type Redirector,
  redirect,
  redirectAddresses,
  routeToLoopback,
} from './redirect.js';

/** Returns the host's pids for the selected processes. */
type PidsOf = (processes: ProcessSelector) => Promise<number[]>;

const tcpAddressOf = ({ address, port }: Endpoint): SocketAddress => `tcp:${address}:${port}`;

/** Keeps one `SandboxNetwork` for each sandbox in which an action has network access. */
export class SandboxNetworks {
  /** By sandbox and holder, since a holder that was started again has a new network namespace. */
  readonly #networks = new Map<string, { network: SandboxNetwork; closing?: NodeJS.Timeout }>();
  readonly #locks = new KeyedMutex();

  constructor(
    private readonly redirector: Redirector | undefined,
    private readonly pidsOf: PidsOf,
  ) {}

  /** Passes an action's traffic to `handler`, until the returned listener is closed. */
  async join(host: Host, id: string, holderPid: number, handler: NetworkHandler): Promise<NetworkListener> {
    const key = `${id} ${holderPid}`;
    const inTurn = <T>(work: () => Promise<T>): Promise<T> => this.#locks.take(key, work);
    const leave = async (lingerMs?: number): Promise<void> => {
      const entry = this.#networks.get(key);
      if (entry?.network.remove(handler) !== 0) return;
      const close = (): void => {
        entry.network.close();
        this.#networks.delete(key);
      };
      clearTimeout(entry.closing);
      if (lingerMs) entry.closing = setTimeout(close, lingerMs).unref();
      else close();
    };
    const joined = await inTurn(async () => {
      const earlier = this.#networks.get(key);
      clearTimeout(earlier?.closing);
      const network =
        earlier?.network ??
        new SandboxNetwork(host, holderPid, handler.proxyPort, this.redirector, this.pidsOf);
      this.#networks.set(key, { network });
      await network.add(handler).catch(async (error) => {
        await leave();
        throw error;
      });
      return network;
    });
    return {
      refresh: () => inTurn(() => joined.refresh()),
      close: () => inTurn(() => leave(handler.lingerMs)),
    };
  }
}

/**
 * The worker's sockets in one sandbox: the proxy's port, the name server, and the endpoints of every action.
 * Where packets can be redirected, all of these arrive at the proxy's port. Elsewhere each is bound itself.
 */
class SandboxNetwork {
  readonly #dispatcher: Dispatcher<ProcessSelector>;
  readonly #sockets = new Map<SocketAddress, Server | UdpSocket>();
  /** The endpoints that have a rule, by the address that the rule redirects to. Undefined until there are rules. */
  #redirected?: Map<string, Endpoint>;

  constructor(
    private readonly host: Host,
    private readonly holderPid: number,
    private readonly proxyPort: number,
    private redirector: Redirector | undefined,
    pidsOf: PidsOf,
  ) {
    const senders = new Senders(
      (name) => readFile(`/proc/${holderPid}/net/${name}`, 'latin1'),
      (processes: ProcessSelector) => new OpenSockets(() => pidsOf(processes)),
    );
    this.#dispatcher = new Dispatcher(senders, logFailure('Finding the sender of a connection'));
  }

  add(handler: NetworkHandler): Promise<void> {
    this.#dispatcher.handlers.add(handler);
    return this.refresh();
  }

  /** Opens whatever the handlers' endpoints need and do not have yet. */
  async refresh(): Promise<void> {
    if (this.#dispatcher.handlers.size === 0) return;
    const outside = this.#endpoints.filter((one) => !isLoopback(one)).map(({ address }) => address);
    await routeToLoopback(inNetworkOf(this.host, this.holderPid), [...new Set(outside)]);
    const hadRedirector = this.redirector !== undefined;
    // Wait for both even if one fails, so that no socket arrives after the caller has closed the others.
    for (const result of await Promise.allSettled([this.#bindMissing(), this.#redirectMissing()]))
      if (result.status === 'rejected') throw result.reason;
    if (hadRedirector && !this.redirector) await this.#bindMissing();
    if (!this.#sockets.has(this.#proxyAddress)) throw portInUse(this.proxyPort);
  }

  /** Returns how many handlers are left. If none is, the sockets stay open until `close`. */
  remove(handler: NetworkHandler): number {
    const { handlers } = this.#dispatcher;
    handlers.delete(handler);
    if (handlers.size > 0) this.close(this.#addressesToBind());
    return handlers.size;
  }

  close(kept: SocketAddress[] = []): void {
    for (const [address, socket] of this.#sockets) {
      if (kept.includes(address)) continue;
      this.#sockets.delete(address);
      socket.close();
    }
  }

  get #proxyAddress(): SocketAddress {
    return `tcp:0.0.0.0:${this.proxyPort}`;
  }

  get #endpoints(): Endpoint[] {
    return [...this.#dispatcher.handlers].flatMap((handler) => handler.endpoints());
  }

  /**
   * An endpoint on localhost is always bound. If it were redirected, a workload could start a server there, and
   * its requests to that server would go to the target instead.
   */
  #addressesToBind(): SocketAddress[] {
    const bound = this.#endpoints.filter(({ address }) => !this.redirector || address === LOCALHOST);
    const nameServer = `udp:${NAME_SERVER}:${this.redirector ? this.proxyPort : DNS_PORT}` as const;
    return [...new Set([this.#proxyAddress, nameServer, ...bound.map(tcpAddressOf)])];
  }

  /** A port that a server of the workload's has taken stays the workload's. The proxy's port still leads to the target. */
  async #bindMissing(): Promise<void> {
    const missing = this.#addressesToBind().filter((address) => !this.#sockets.has(address));
    if (missing.length === 0) return;
    await bindInSandbox(this.host, this.holderPid, missing, (address, socket) => {
      this.#sockets.set(address, socket);
      if (socket instanceof Server) socket.on('connection', (connection) => this.#onConnection(connection));
      else this.#serveQueries(address, socket);
    });
  }

  async #redirectMissing(): Promise<void> {
    if (!this.redirector) return;
    // Rules are only ever added, so that each endpoint keeps its address while connections arrive.
    const all = [...(this.#redirected?.values() ?? []), ...this.#endpoints];
    const distinct = new Map(all.map((endpoint) => [tcpAddressOf(endpoint), endpoint]));
    const wanted = redirectAddresses([...distinct.values()].filter(({ address }) => address !== LOCALHOST));
    if (wanted.size === this.#redirected?.size) return;
    try {
      await redirect(inNetworkOf(this.host, this.holderPid), this.redirector, wanted, this.proxyPort);
      this.#redirected = wanted;
    } catch (error) {
      if (this.#redirected) throw error;
      // Some kernels have no NAT, or none for an ordinary user.
      logFailure("Redirecting a sandbox's connections")(error);
      this.redirector = undefined;
    }
  }

  #onConnection(connection: Socket): void {
    const socket = asClientConnection(connection).on('error', () => {});
    const arrival = { address: String(socket.localAddress), port: Number(socket.localPort) };
    const original = this.#redirected?.get(arrival.address);
    if (arrival.port !== this.proxyPort) this.#dispatcher.toEndpoint(socket, arrival);
    else if (arrival.address === LOCALHOST) this.#dispatcher.toProxy(socket, arrival);
    else if (original) this.#dispatcher.toEndpoint(socket, original);
    else if (arrival.address === CATCH_ALL_ADDRESS) this.#dispatcher.toUnknown(socket);
    else socket.destroy();
  }

  #serveQueries(address: SocketAddress, socket: UdpSocket): void {
    socket.on('message', async (query, sender) => {
      const response = await this.#dispatcher.answer(query, sender);
      // Sending on a socket that was closed meanwhile would throw.
      if (response && this.#sockets.get(address) === socket)
        socket.send(response, sender.port, sender.address);
    });
  }
}
