import type { Duplex } from 'node:stream';
import { z } from 'zod';
import { type Endpoint, isLoopback, isSameEndpoint, LOCALHOST } from '../../guest/network/endpoint.js';
import { MAX_QUERY_BYTES, type NetworkEvent, type NetworkRequest } from '../../guest/network/messages.js';
import type { Session } from '../../guest/protocol/session.js';
import type { AgentStream } from '../../guest/protocol/stream.js';
import { hasErrno } from '../../shared/errors.js';
import type { Accept, ClientConnection, Listener, NetworkHandler, NetworkListener } from '../connections.js';
import { connectionRefused } from '../errors.js';
import { openSocketSession } from './network-socket.js';
import { StandingRequest } from './standing-request.js';

/** The agent binds each endpoint. Further ones are reached only through the proxy's port. */
const MAX_ENDPOINTS = 2000;

const listener = z.int();
const destination = z.object({ address: z.ipv4(), port: z.int().min(1).max(65_535) });
const eventSchema: z.ZodType<NetworkEvent> = z.discriminatedUnion('type', [
  z.object({
    type: z.literal('connection'),
    listener,
    connection: z.int(),
    destination: destination.optional(),
  }),
  z.object({ type: z.literal('query'), listener, message: z.string().max(2 * MAX_QUERY_BYTES) }),
  z.object({ type: z.literal('dropped'), listener, destination }),
  z.object({ type: z.literal('holds'), listener, inode: z.int() }),
]);

/** Who gets a listener's traffic. A plain listener has no handler. */
interface Recipient {
  sandboxId: string;
  accept: Accept;
  handler?: NetworkHandler;
}

/** The worker's side of the networks of sandboxes that run the guest agent. */
export class AgentNetworks {
  readonly #recipients = new Map<number, Recipient>();
  /** The session that carries each sandbox's network, by the sandbox's main session. */
  readonly #sessions = new WeakMap<Session, Promise<Session>>();
  #lastListener = 0;

  constructor(
    /** Returns a live session with a sandbox's agent. */
    private readonly agentOf: (id: string) => Promise<Session>,
    /** Returns the worker's folder that a sandbox has as `SOCKET_FOLDER`, if it has one. */
    private readonly socketFolderOf: (id: string) => string | undefined,
  ) {}

  async dial(id: string, port: number): Promise<Duplex> {
    const stream = (await this.#sessionOf(id)).open({ type: 'dial', port } satisfies NetworkRequest);
    await stream.reply.catch((error) => {
      throw hasErrno(error, 'ECONNREFUSED') ? connectionRefused(port) : error;
    });
    return stream;
  }

  async listen(id: string, port: number, accept: Accept): Promise<Listener> {
    const { close } = await this.#register({ sandboxId: id, accept }, (listener) => ({
      type: 'listen',
      listener,
      port,
    }));
    return { close };
  }

  async join(id: string, handler: NetworkHandler): Promise<NetworkListener> {
    const { processes, proxyPort } = handler;
    const recipient = { sandboxId: id, accept: handler.acceptAsProxy, handler };
    const { listener, close } = await this.#register(recipient, (listener) => ({
      type: 'join',
      listener,
      proxyPort,
      endpoints: endpointsOf(handler),
      processes: processes && { namePrefix: processes.namePrefix, areElsewhere: processes.sandboxId !== id },
    }));
    const refresh = async (): Promise<void> =>
      void (await this.#call(id, { type: 'setEndpoints', listener, endpoints: endpointsOf(handler) }));
    return { refresh, close };
  }

  /** Serves a stream that the agent of the sandbox `id` has opened. */
  serve(id: string, stream: AgentStream): void {
    const event = eventSchema.safeParse(stream.request).data;
    const recipient = event && this.#recipients.get(event.listener);
    if (!event || recipient?.sandboxId !== id) stream.destroy();
    else if (event.type === 'connection') {
      stream.answer();
      const connection = withClientCheck(stream, event.connection);
      if (event.destination) (recipient.handler?.acceptDirect ?? destroy)(connection, event.destination);
      else recipient.accept(connection);
    } else if (recipient.handler) {
      const reply = (value: unknown): void => {
        stream.answer(value);
        stream.end().resume();
      };
      this.#replyTo(event, recipient.handler).then(reply, () => stream.destroy());
    } else stream.destroy();
  }

  async #replyTo(
    event: Exclude<NetworkEvent, { type: 'connection' }>,
    handler: NetworkHandler,
  ): Promise<unknown> {
    if (event.type === 'query')
      return (await handler.answerQuery(Buffer.from(event.message, 'base64')))?.toString('base64');
    if (event.type === 'dropped') {
      const known = [{ address: LOCALHOST, port: handler.proxyPort }, ...handler.endpoints()];
      if (known.some((one) => isSameEndpoint(one, event.destination))) handler.onDropped(event.destination);
      return undefined;
    }
    if (!handler.processes) return false;
    const { sandboxId, namePrefix } = handler.processes;
    return (await this.#call(sandboxId, { type: 'holds', namePrefix, inode: event.inode })) === true;
  }

  async #register(
    recipient: Recipient,
    requestFor: (listener: number) => NetworkRequest,
  ): Promise<Listener & { listener: number }> {
    const listener = ++this.#lastListener;
    const request = new StandingRequest(
      () => this.#sessionOf(recipient.sandboxId),
      () => requestFor(listener),
    );
    const close = (): Promise<void> => request.end().finally(() => this.#recipients.delete(listener));
    this.#recipients.set(listener, recipient);
    await request.begin().catch(async (error) => {
      await close();
      throw error;
    });
    return { listener, close };
  }

  /** Prefers a Unix socket. Some engines and runtimes let none through, and the main session then serves. */
  async #sessionOf(id: string): Promise<Session> {
    const main = await this.agentOf(id);
    const known = this.#sessions.get(main);
    const folder = !known && this.socketFolderOf(id);
    if (!folder) return known ?? main;
    const opening = openSocketSession(main, folder, (stream) => this.serve(id, stream)).catch(() => main);
    this.#sessions.set(main, opening);
    const session = await opening;
    void session.closed.then(() => this.#sessions.delete(main));
    void main.closed.then((reason) => session.close(reason));
    return session;
  }

  async #call(id: string, request: NetworkRequest): Promise<unknown> {
    return (await this.#sessionOf(id)).call(request);
  }
}

function withClientCheck(stream: AgentStream, connection: number): ClientConnection {
  const isClientConnected = (signal: AbortSignal): Promise<boolean> =>
    stream
      .call({ type: 'isConnected', connection } satisfies NetworkRequest, signal)
      .then((reply) => reply === true);
  return Object.assign(stream, { isClientConnected });
}

const destroy = (stream: Duplex): void => void stream.destroy();

/** The agent cannot add routes, so it can bind only loopback addresses. */
function endpointsOf(handler: NetworkHandler): Endpoint[] {
  const bindable = handler.endpoints().filter(isLoopback);
  const distinct = new Map(bindable.map((one) => [`${one.address}:${one.port}`, one]));
  return [...distinct.values()].slice(0, MAX_ENDPOINTS);
}
