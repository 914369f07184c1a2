import { once, setMaxListeners } from 'node:events';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';
import { logFailure } from '../shared/background-failure.js';
import { messageOf } from '../shared/errors.js';
import { limits } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { hostOf } from '../shared/network/rule.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import { oneLine, shorten } from '../shared/text.js';
import { retryThroughOutage } from '../stores/ledger/database/outage.js';
import { Blocked } from './blocked.js';
import type { EventLog } from './event-log.js';
import type { Meter } from './meter.js';
import type { Refusal } from './refusal.js';
import type { Traffic } from './traffic.js';
import type { WriteGuard } from './write-guard.js';

const KILLED_WITHIN_MS = 5000;
const WATCH_AGAIN_MS = 1000;

export interface RecordedRequest {
  method: string;
  url: URL;
  /** Whether the error means that the workload disconnected, which is not a failure of the server. */
  isAbandoned(error: unknown): boolean;
}

/**
 * One process's use of the network. The session records the process's requests, and closes its sockets when
 * the ticket is revoked or the process ends.
 */
export class Session {
  readonly #sockets = new Set<Duplex>();
  readonly #closed = new AbortController();
  #revocation?: Blocked;
  #isCancelled = false;

  constructor(
    readonly eventLog: EventLog,
    readonly meter: Meter,
    readonly known: KnownSecrets,
    private readonly isRevoked: () => Promise<boolean>,
    readonly traffic?: Traffic,
    /**
     * Records writes and blocks repeats, in a sandbox's proxy. A write that Writ sends itself, as for an
     * `http` action, is recorded with its operation instead.
     */
    readonly writes?: WriteGuard,
  ) {
    setMaxListeners(0, this.closed);
  }

  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /**
   * Registers a socket to close with the session. After a revocation, a new socket to the outside is closed
   * at once. A new socket from the workload stays open, so that the proxy can answer with the reason.
   */
  track(socket: Duplex, side: 'workload' | 'outside'): void {
    this.#sockets.add(socket);
    // The code that reads or writes the socket handles its errors.
    socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket));
    if (this.closed.aborted || (this.#revocation && side === 'outside')) socket.destroy(this.#revocation);
  }

  /**
   * Runs one request and records it as an event. Returns the response to send if the request was blocked or
   * failed.
   */
  async record(
    request: RecordedRequest,
    work: (event: EgressEvent) => Promise<void>,
  ): Promise<Refusal | undefined> {
    const event = this.#beginEvent(request);
    try {
      this.#admit(event);
      await work(event);
      return undefined;
    } catch (error) {
      return this.#refusalFor(error, request, event);
    } finally {
      this.eventLog.end(event);
    }
  }

  /** Records a request that has already been blocked or has failed, and returns the response to send. */
  async recordFailure(request: RecordedRequest, failure: unknown): Promise<Refusal> {
    const event = this.#beginEvent(request);
    try {
      this.#admit(event);
      throw failure;
    } catch (error) {
      return this.#refusalFor(error, request, event);
    } finally {
      this.eventLog.end(event);
    }
  }

  #beginEvent({ method, url }: RecordedRequest): EgressEvent {
    const path = method === 'CONNECT' ? '' : url.pathname;
    return this.eventLog.begin({
      method,
      host: this.#sanitize(hostOf(url)),
      url: this.#sanitize(`${url.protocol}//${url.host}${path}`),
    });
  }

  /** Throws `Blocked` if the operation has reached its request limit. */
  #admit(event: EgressEvent): void {
    if (this.eventLog.isFull) {
      const detail = `An operation may make ${limits.egressRequests} requests. Split the work.`;
      throw new Blocked('request_limit', { detail });
    }
    this.traffic?.events.push(event);
  }

  #sanitize(text: string): string {
    return shorten(this.known.maskText(text), 500);
  }

  /** Writes the reason for a failure into the event, and returns the response to send. */
  #refusalFor(thrown: unknown, request: RecordedRequest, event: EgressEvent): Refusal {
    const error = thrown instanceof Blocked ? thrown : (this.#revocation ?? thrown);
    if (error instanceof Blocked) {
      const { rule, detail } = error.remedy;
      Object.assign(event, {
        blocked: error.reason,
        rule: rule && this.#sanitize(rule),
        detail: detail && this.#sanitize(detail),
      });
      return {
        status: 403,
        text: `Writ blocked this request (${error.reason}). ${this.#sanitize(error.message)}\n`,
      };
    }
    const cause = oneLine(
      this.#sanitize(messageOf(error instanceof AggregateError ? error.errors[0] : error)),
      500,
    );
    if (!request.isAbandoned(error) && !this.closed.aborted) event.detail = cause;
    const what = event.answerLost
      ? 'Writ sent this write and got no answer, so it may have had its effect.'
      : 'Writ could not complete this request.';
    return { status: 502, text: `${what} ${cause}\n` };
  }

  /**
   * Throws if the ticket was revoked or the session is closed. After a cancel, this waits for the close. It
   * reads the ledger on every call, so that no request starts after a revocation has been confirmed.
   */
  async assertAuthorised(): Promise<void> {
    if (!this.#revocation && (await this.isRevoked())) this.revoke('Its ticket was revoked.');
    if (this.#revocation) throw this.#revocation;
    if (this.#isCancelled && !this.closed.aborted) await once(this.closed, 'abort');
    this.closed.throwIfAborted();
  }

  /**
   * Revokes the session when `watch` returns true. If `watch` fails, as in a ledger outage, the open
   * connections are closed, since a revocation could be missed. New requests pass again once the ledger
   * answers.
   */
  async watchForRevocation(watch: () => Promise<boolean>): Promise<void> {
    while (!this.closed.aborted) {
      try {
        if (await watch()) this.revoke('Its ticket was revoked.');
        return;
      } catch (error) {
        logFailure('Watching for a revocation')(error);
        this.disconnect();
        await sleep(WATCH_AGAIN_MS);
      }
    }
  }

  /** Closes the open connections, and blocks every later request. */
  revoke(detail: string): void {
    if (this.#revocation) return;
    this.#revocation = new Blocked('revoked', { detail });
    for (const event of this.eventLog.openEvents)
      Object.assign(event, { blocked: 'revoked', rule: undefined, detail });
    this.disconnect();
  }

  /**
   * Makes every later request wait, and closes the session after a delay that leaves time to kill the
   * process. Closing at once would let a script such as `curl ...; rm -r data` go on to its next command.
   */
  cancel(): void {
    this.#isCancelled = true;
    // A failure is only logged here, because the operation's step also calls `close`, and reports any
    // failure.
    setTimeout(() => this.close().catch(logFailure('Closing a network')), KILLED_WITHIN_MS).unref();
  }

  /**
   * Closes every connection and saves the events. Retries through a ledger outage, since only this session knows
   * how the last requests ended.
   */
  async close(): Promise<void> {
    this.#closed.abort();
    this.disconnect();
    try {
      await retryThroughOutage('Recording the end of a write', async () => this.writes?.close());
    } finally {
      for (const event of this.eventLog.openEvents) this.eventLog.end(event);
      await retryThroughOutage('Saving network events', () => this.eventLog.save());
    }
  }

  /** Closes the open connections. The workload may open new ones. */
  disconnect(): void {
    for (const socket of this.#sockets) socket.destroy(new Error('The connection was cut'));
  }
}
