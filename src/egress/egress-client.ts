import type { IncomingMessage, OutgoingHttpHeaders } from 'node:http';
import type { Socket } from 'node:net';
import { type Duplex, Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import type { SecureContext } from 'node:tls';
import type { Destination } from '../channels/define-action.js';
import { type Failure, WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { isOwnLoopback } from '../shared/network/rule.js';
import type { TargetOf } from '../shared/network/targets.js';
import {
  type AllowedRequest,
  allowRequest,
  dropsRanges,
  type EgressDependencies,
  maskHeader,
} from './allowed-request.js';
import type { Blocked } from './blocked.js';
import { credentialsFor, signIfNeeded } from './credentials.js';
import type { DeclaredHost } from './dialer.js';
import type { Direction } from './meter.js';
import { takesLogin } from './oauth/login-target.js';
import type { Permit, Rules } from './rules.js';
import { prepareSessionTermination } from './session-termination.js';
import { bodyFrom, contentOf, type Outgoing } from './upstream.js';

/** The largest body that is kept, to be sent again after a 401. */
const RESENT_BODY_BYTES = MiB;

/** An HTTP request that Writ sends itself. */
export interface Call extends Pick<Outgoing, 'url' | 'method' | 'beforeSend' | 'via'> {
  /** Keyed by lower-case name. */
  headers: Record<string, string>;
  body?: { bytes: number; stream: Readable };
  signal: AbortSignal;
}

/** A target's answer, with secrets masked in its headers. Its body is not masked yet. */
export interface Answer {
  status: number;
  headers: Record<string, string>;
  body: AsyncIterable<Buffer>;
  /** Set on a 401 that concerns the target's login. It says what to do next. */
  loginFailure?: Failure;
}

/** A raw TCP connection, as for SQL or SSH. The caller reports the bytes that it transfers to `count`. */
export interface MeteredConnection {
  socket: Socket;
  /** Counts transferred bytes, and throws when they exceed the operation's budget. */
  count(direction: Direction, bytes: number): Promise<void>;
}

/**
 * Sends the requests that Writ makes itself, such as those of an `http` action. They pass through the same rules,
 * dialler, meter and event log as a sandbox's requests.
 */
export class EgressClient {
  #lastCredentials: Record<string, string> = {};

  constructor(
    private readonly deps: EgressDependencies,
    private readonly rules: Rules,
    private readonly destination: Destination,
  ) {}

  /**
   * Sends one request if the rules allow it, and follows no redirect. The body is readable only until `read`
   * resolves.
   */
  request<T>(call: Call, read: (answer: Answer) => Promise<T>): Promise<T> {
    if (!this.destination.isInside || !isOwnLoopback(call.url))
      return this.#send(call, () => this.rules.judge(call), read);
    const via = (): Promise<Duplex> => this.deps.dialInside(call.url);
    return this.#send({ ...call, via }, () => this.#ownPermit(), read);
  }

  /**
   * Sends one request to the MCP target that the action names, without consulting the network rules. Whether
   * the request is a write depends on the MCP tool, not on the HTTP method.
   */
  requestOwn<T>(
    target: TargetOf<'mcp'>,
    call: Call & { writes: boolean },
    read: (answer: Answer) => Promise<T>,
  ): Promise<T> {
    return this.#send(call, () => ({ ...this.#ownPermit(), target, writes: call.writes }), read);
  }

  /** Prepares the request that ends a session with the MCP target, with the credentials of the last request. */
  prepareSessionTermination(
    target: TargetOf<'mcp'>,
    url: URL,
    headers: Record<string, string>,
  ): Promise<() => Promise<void>> {
    return prepareSessionTermination(this.deps.dialer, target, url, { ...headers, ...this.#lastCredentials });
  }

  /**
   * Opens a TCP connection to the target that the action names, and closes the connection when `work` ends.
   */
  connect<T>(
    url: URL,
    declared: DeclaredHost,
    signal: AbortSignal,
    work: (connection: MeteredConnection) => Promise<T>,
  ): Promise<T> {
    const { session, dialer } = this.deps;
    return this.#recorded('CONNECT', url, async (event) => {
      await allowRequest(this.deps, url, this.#ownPermit(), event);
      const socket = await dialer.connect(url, await dialer.locate(url, declared), signal);
      event.address = socket.remoteAddress;
      try {
        return await work({
          socket,
          count: (direction, bytes) => session.meter.charge(event, direction, bytes),
        });
      } finally {
        socket.destroy();
      }
    });
  }

  /**
   * Logs a request that the caller itself has blocked as a network event, and returns the message that
   * explains the block.
   */
  async recordBlocked(method: string, url: URL, blocked: Blocked): Promise<string> {
    const request = { method, url, isAbandoned: () => false };

    return (await this.deps.session.recordFailure(request, blocked)).text;
  }

  /** Returns a setting with its secret references replaced by their values. */
  reveal(template: string): Promise<string> {
    return this.deps.broker.fill(template);
  }

  trustFor(declared: DeclaredHost): SecureContext {
    return this.deps.dialer.trustFor(declared.ca);
  }

  /** Resolves once every connection is closed and every event is saved. */
  close(): Promise<void> {
    return this.deps.session.close();
  }

  /** The permit for the destination that the action names, which the operation's ticket already covers. */
  #ownPermit(): Permit {
    return { name: this.destination.name, writes: this.destination.writes };
  }

  #send<T>(call: Call, judge: () => Permit, read: (answer: Answer) => Promise<T>): Promise<T> {
    const { url, method, body } = call;
    return this.#recorded(method, url, async (event) => {
      const permit = judge();
      const allowedRequest = await allowRequest(this.deps, url, permit, event);
      // An action's write is never sent again, whatever the answer. A read is, and so is an MCP handshake.
      const isActionWrite = this.destination.writes && call.beforeSend !== undefined;
      if (isActionWrite) return this.#exchange(allowedRequest, call, read);
      const isKept = body && takesLogin(permit.target) && body.bytes <= RESENT_BODY_BYTES;
      const kept = isKept ? await buffer(body.stream) : undefined;
      const copy = (): Call =>
        kept ? { ...call, body: { bytes: kept.length, stream: Readable.from([kept]) } } : call;
      const readUnlessLoggedOut = (answer: Answer): Promise<T> => {
        const { loginFailure: failure } = answer;
        if (failure?.code === 'login_required') throw new WritError(failure.code, failure.message);
        return read(answer);
      };
      const resend = (): Promise<T> =>
        this.#exchange(allowedRequest, { ...copy(), beforeSend: undefined }, readUnlessLoggedOut);
      return this.#exchange(allowedRequest, copy(), readUnlessLoggedOut, kept || !body ? resend : undefined);
    }).finally(() => body?.stream.destroy());
  }

  /** Sends the request with its target's credentials. `resend` runs in place of `read` if a 401 has renewed them. */
  async #exchange<T>(
    allowedRequest: AllowedRequest,
    call: Call,
    read: (answer: Answer) => Promise<T>,
    resend?: () => Promise<T>,
  ): Promise<T> {
    const { session, upstream, permit, event } = allowedRequest;
    const { url, method, body, signal, beforeSend, via } = call;
    const credentials = await credentialsFor(allowedRequest, signal);
    this.#lastCredentials = credentials.headers;
    const { range, ...withoutRange } = call.headers;
    const headers: OutgoingHttpHeaders = {
      ...(dropsRanges(permit, credentials.headers) ? withoutRange : call.headers),
      ...credentials.headers,
      ...(body && { 'content-length': body.bytes }),
    };
    await session.meter.charge(
      event,
      'sentBytes',
      url.href.length + JSON.stringify(headers).length + (body?.bytes ?? 0),
    );
    const signed = await signIfNeeded(allowedRequest, headers, body && (() => body.stream));
    if (signed) session.known.add(signed.signature);
    const stream = signed?.body ?? body?.stream;
    let answer: IncomingMessage | undefined;
    try {
      answer = await upstream.send({
        url: signed?.url ?? url,
        declared: permit.target,
        method,
        headers: signed?.headers ?? headers,
        signal,
        beforeSend,
        via,
        body: stream && bodyFrom(stream),
      });
      Object.assign(event, { status: answer.statusCode, address: answer.socket.remoteAddress });
      const unauthorized = await credentials.onAnswer(answer);
      if (unauthorized?.isRenewed && resend) return await resend();
      const masked = Object.entries(answer.headers).map(([name, value = '']) =>
        [name, [value].flat().join(', ')].map((text) => maskHeader(allowedRequest, text)),
      );
      return await read({
        status: answer.statusCode ?? 0,
        headers: Object.fromEntries(masked),
        body: this.#metered(answer, event),
        loginFailure: unauthorized?.failure,
      });
    } finally {
      if (!answer?.readableEnded) answer?.destroy();
      stream?.destroy();
    }
  }

  async *#metered(answer: IncomingMessage, event: EgressEvent): AsyncGenerator<Buffer> {
    const isEmpty = event.method === 'HEAD' || answer.statusCode === 204 || answer.statusCode === 304;
    for await (const chunk of isEmpty ? answer : contentOf(answer)) {
      await this.deps.session.meter.charge(event, 'receivedBytes', chunk.length);
      yield chunk;
    }
  }

  async #recorded<T>(method: string, url: URL, work: (event: EgressEvent) => Promise<T>): Promise<T> {
    const { session } = this.deps;
    let working: Promise<T> | undefined;
    const refusal = await session.record({ method, url, isAbandoned: () => false }, async (event) => {
      working = work(event);
      await working;
    });
    if (working && refusal?.status !== 403) return working;
    throw new WritError('egress_blocked', String(refusal?.text).trim());
  }
}
