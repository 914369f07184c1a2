import { createSocket } from 'node:dgram';
import { readFileSync } from 'node:fs';
import type { Server, Socket } from 'node:net';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { Session } from '../protocol/session.js';
import type { AgentStream } from '../protocol/stream.js';
import { Dispatcher } from './dispatcher.js';
import { DNS_PORT, type Endpoint, isLoopback, isSameEndpoint, LOCALHOST, NAME_SERVER } from './endpoint.js';
import type { TrafficHandler } from './handler.js';
import { type JoinRequest, type ListenRequest, MAX_QUERY_BYTES, type NetworkRequest } from './messages.js';
import { OpenSockets } from './open-sockets.js';
import { isPeerConnected, type Poll } from './peer.js';
import { Senders, type SocketHolders } from './senders.js';
import { connectSession } from './socket-session.js';
import { connectTo, listenOn, splice } from './sockets.js';
import { WorkerLink } from './worker-link.js';

/** How many reports of dropped bytes are kept while no worker is attached. */
const LOSSES_KEPT = 256;

/** What the network needs to know of the agent's processes. */
export interface Workloads {
  /** Lists the pids in the trees of the processes whose names have this prefix. */
  pidsOf(namePrefix: string): number[];
  /** Runs `read` as a user who may look into this process. */
  asWorkload<T>(pid: number, read: () => T): T;
}

/** The addresses that one action needs the agent to listen on. */
interface Member {
  proxy: Endpoint;
  endpoints: Endpoint[];
}

const keyOf = ({ address, port }: Endpoint): string => `${address}:${port}`;

/**
 * The agent's sockets on the sandbox's loopback. The agent cannot redirect packets, so it binds each endpoint itself.
 * A port is bound only while a worker wants it, and is otherwise refused.
 */
export class Network {
  readonly #dispatcher: Dispatcher<SocketHolders>;
  readonly #members = new Map<number, Member>();
  /** By `keyOf`. A promise resolves with undefined if a workload has the port. */
  readonly #servers = new Map<string, Promise<Server | undefined>>();
  /** Bytes that no worker took, to report when their action joins again. */
  #losses: { namePrefix?: string; destination: Endpoint }[] = [];

  constructor(
    private readonly workloads: Workloads,
    private readonly poll: Poll,
  ) {
    const senders = new Senders(
      // The read blocks, so wait a turn for more connections to share it.
      (name) => nextTurn().then(() => readFileSync(`/proc/net/${name}`, 'latin1')),
      (processes: SocketHolders) => processes,
    );
    this.#dispatcher = new Dispatcher(senders, () => {});
  }

  /** Starts the name server. It runs also while no action has a network, because some resolvers wait for seconds on a closed port. */
  serveQueries(): void {
    // The bind fails in a sandbox that shares another's network. The other's agent answers there.
    const socket = createSocket('udp4').on('error', () => {});
    socket.on('message', async (query, sender) => {
      const response = query.length <= MAX_QUERY_BYTES && (await this.#dispatcher.answer(query, sender));
      if (response) socket.send(response, sender.port, sender.address);
    });
    socket.bind(DNS_PORT, NAME_SERVER);
  }

  async serve(request: NetworkRequest, stream: AgentStream, session: Session): Promise<void> {
    if (request.type === 'dial') {
      const socket = await connectTo(request.port);
      stream.answer();
      return splice(socket, stream);
    }
    if (request.type === 'isConnected') {
      // Nothing may be awaited before this check, or the bytes that follow the request would be delivered first.
      const socket = WorkerLink.connections.get(request.connection);
      stream.answer(socket !== undefined && isPeerConnected(socket, this.poll));
    } else if (request.type === 'listen') await this.#listen(request, stream, session);
    else if (request.type === 'join') await this.#join(request, stream, session);
    else if (request.type === 'connect') stream.answer(await this.#connect(request.path));
    else if (request.type === 'holds')
      stream.answer(await this.#socketsOf(request.namePrefix).hold(request.inode, true));
    else {
      const member = this.#members.get(request.listener);
      if (member) member.endpoints = request.endpoints;
      await this.#rebind();
      stream.answer();
    }
    stream.end().resume();
  }

  #connect(path: string): Promise<void> {
    return connectSession(path, (stream, session) =>
      this.serve(stream.request as NetworkRequest, stream, session).catch((error) => stream.destroy(error)),
    );
  }

  async #listen({ listener, port }: ListenRequest, stream: AgentStream, session: Session): Promise<void> {
    const link = new WorkerLink(session, stream, listener);
    const server = await listenOn({ address: LOCALHOST, port }, (socket) => void link.pass(socket));
    stream.answer();
    await link.released;
    server.close();
  }

  async #join(request: JoinRequest, stream: AgentStream, session: Session): Promise<void> {
    const { listener, proxyPort, endpoints, processes } = request;
    const link = new WorkerLink(session, stream, listener);
    const proxy = { address: LOCALHOST, port: proxyPort };
    const handler = this.#handlerFor(request, link, () => member.endpoints);
    const member: Member = { proxy, endpoints };
    this.#members.set(listener, member);
    this.#dispatcher.handlers.add(handler);
    try {
      await this.#rebind();
      if (!(await this.#servers.get(keyOf(proxy))))
        throw Object.assign(new Error(`A process in the sandbox is using port ${proxyPort}`), {
          code: 'EADDRINUSE',
        });
      const own = this.#losses.filter(({ namePrefix }) => namePrefix === processes?.namePrefix);
      this.#losses = this.#losses.filter((loss) => !own.includes(loss));
      for (const { destination } of own) link.reportDropped(destination);
      stream.answer();
      await link.released;
      // What the action sent just before it ended is still passed on, or reported.
      if (!stream.destroyed) await this.#dispatcher.settled();
    } finally {
      if (this.#members.get(listener) === member) this.#members.delete(listener);
      this.#dispatcher.handlers.delete(handler);
      await this.#rebind();
    }
  }

  #handlerFor(
    { proxyPort, processes }: JoinRequest,
    link: WorkerLink,
    endpoints: () => Endpoint[],
  ): TrafficHandler<SocketHolders> {
    const namePrefix = processes?.namePrefix;
    const pass = async (socket: Socket, destination?: Endpoint): Promise<void> => {
      // A client that is still connected learns of the failure from the reset.
      if ((await link.pass(socket, destination)) || !socket.readableEnded || socket.bytesRead === 0) return;
      const loss = { namePrefix, destination: destination ?? { address: LOCALHOST, port: proxyPort } };
      this.#losses = [...this.#losses, loss].slice(-LOSSES_KEPT);
    };
    return {
      processes:
        processes &&
        (processes.areElsewhere
          ? { hold: (inode) => link.isHeldElsewhere(inode) }
          : this.#socketsOf(processes.namePrefix)),
      proxyPort,
      endpoints,
      acceptAsProxy: (socket: Socket) => void pass(socket),
      acceptDirect: (socket: Socket, destination) => void pass(socket, destination),
      refuseDirect: (socket) => socket.destroy(),
      onDropped: (destination) => link.reportDropped(destination),
      answerQuery: (message) => link.query(message),
    };
  }

  #socketsOf(namePrefix: string): OpenSockets {
    return new OpenSockets(
      () => this.workloads.pidsOf(namePrefix),
      (pid, read) => this.workloads.asWorkload(pid, read),
    );
  }

  /** Binds what the members need, and closes the rest. A port that a workload has taken stays the workload's. */
  async #rebind(): Promise<void> {
    const members = [...this.#members.values()];
    const all = members.flatMap(({ proxy, endpoints }) => [proxy, ...endpoints.filter(isLoopback)]);
    const wanted = new Map(all.map((endpoint) => [keyOf(endpoint), endpoint]));
    for (const key of new Set([...this.#servers.keys(), ...wanted.keys()])) {
      const endpoint = wanted.get(key);
      const next = async (server?: Server): Promise<Server | undefined> => {
        if (endpoint) return server ?? this.#bind(endpoint, members);
        server?.close();
        if (this.#servers.get(key) === result) this.#servers.delete(key);
        return undefined;
      };
      const result: Promise<Server | undefined> = Promise.resolve(this.#servers.get(key)).then(next);
      this.#servers.set(key, result);
    }
    await Promise.all(this.#servers.values());
  }

  #bind(endpoint: Endpoint, members: Member[]): Promise<Server | undefined> {
    const isProxy = members.some(({ proxy }) => isSameEndpoint(proxy, endpoint));
    return listenOn(endpoint, (socket) =>
      isProxy ? this.#dispatcher.toProxy(socket, endpoint) : this.#dispatcher.toEndpoint(socket, endpoint),
    ).catch(() => undefined);
  }
}
