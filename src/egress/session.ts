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
import type { Meter } from './meter.js';
import type { Refusal } from './refusal.js';
import type { Trace } from './trace.js';
import type { Traffic } from './traffic.js';
import type { WriteGuard } from './write-guard.js';

const KILLED_WITHIN_MS = 5000;
const WATCH_AGAIN_MS = 1000;

export interface RecordedRequest {
  method: string;
  url: URL;
  /** Whether the workload hung up, which is no failure of the other side. */
  isAbandoned(error: unknown): boolean;
}

/** One process's use of the network: its events, its sockets, and the end of both. */
export class Session {
  readonly #sockets = new Set<Duplex>();
  readonly #closed = new AbortController();
  #revocation?: Blocked;
  #isCancelled = false;

  constructor(
    readonly trace: Trace,
    readonly meter: Meter,
    readonly known: KnownSecrets,
    private readonly isRevoked: () => Promise<boolean>,
    readonly traffic?: Traffic,
    /** Set for a sandbox's proxy. Writ's own sends are recorded with their operation. */
    readonly writes?: WriteGuard,
  ) {
    setMaxListeners(0, this.closed);
  }

  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  /** Sockets from the workload are let in after a revocation, so that it can be told why. */
  track(socket: Duplex, side: 'workload' | 'outside'): void {
    this.#sockets.add(socket);
    // Whoever reads or writes it meets the error.
    socket.on('error', () => {}).once('close', () => this.#sockets.delete(socket));
    if (this.closed.aborted || (this.#revocation && side === 'outside')) socket.destroy(this.#revocation);
  }

  /** Runs one request as an event. It gives what to answer if the request was blocked or failed. */
  async record(
    request: RecordedRequest,
    work: (event: EgressEvent) => Promise<void>,
  ): Promise<Refusal | undefined> {
    const { method, url } = request;
    const shown = (text: string): string => shorten(this.known.maskText(text), 500);
    const path = method === 'CONNECT' ? '' : url.pathname;
    const event = this.trace.begin({ method, host: shown(hostOf(url)), url: shown(url.origin + path) });
    try {
      if (this.trace.isFull) {
        const detail = `An operation may make ${limits.egressRequests} requests. Split the work.`;
        throw new Blocked('request_limit', { detail });
      }
      this.traffic?.events.push(event);
      await work(event);
      return undefined;
    } catch (thrown) {
      const error = thrown instanceof Blocked ? thrown : (this.#revocation ?? thrown);
      if (error instanceof Blocked) {
        const { rule, detail } = error.remedy;
        Object.assign(event, {
          blocked: error.reason,
          rule: rule && shown(rule),
          detail: detail && shown(detail),
        });
        return {
          status: 403,
          text: `Writ blocked this request (${error.reason}). ${shown(error.message)}\n`,
        };
      }
      const cause = oneLine(shown(messageOf(error instanceof AggregateError ? error.errors[0] : error)), 500);
      if (!request.isAbandoned(error) && !this.closed.aborted) event.detail = cause;
      const what = event.answerLost
        ? 'Writ sent this write and got no answer, so it may have had its effect.'
        : 'Writ could not complete this request.';
      return { status: 502, text: `${what} ${cause}\n` };
    } finally {
      this.trace.end(event);
    }
  }

  /** Asks the ledger afresh, so that no request starts after a revocation has been answered. */
  async assertAuthorised(): Promise<void> {
    if (!this.#revocation && (await this.isRevoked())) this.revoke('Its ticket was revoked.');
    if (this.#revocation) throw this.#revocation;
    if (this.#isCancelled && !this.closed.aborted) await once(this.closed, 'abort');
    this.closed.throwIfAborted();
  }

  /**
   * Runs until the session ends. When the ledger cannot say whether the ticket still holds, open connections are
   * cut, and new requests pass again once it can.
   */
  async watchForRevocation(watch: () => Promise<boolean>): Promise<void> {
    while (!this.closed.aborted) {
      try {
        if (await watch()) this.revoke('Its ticket was revoked.');
        return;
      } catch (error) {
        logFailure('Watching for a revocation')(error);
        this.#cut();
        await sleep(WATCH_AGAIN_MS);
      }
    }
  }

  /** Ends its authority: what is open is cut, and what follows is refused. */
  revoke(detail: string): void {
    if (this.#revocation) return;
    this.#revocation = new Blocked('revoked', { detail });
    for (const event of this.trace.openEvents)
      Object.assign(event, { blocked: 'revoked', rule: undefined, detail });
    this.#cut();
  }

  /** Nothing more is sent. The cut waits for the kill, or the workload would see it and carry on. */
  cancel(): void {
    this.#isCancelled = true;
    // The step closes it too, and reports then if its events cannot be saved.
    setTimeout(() => this.close().catch(logFailure('Closing a network')), KILLED_WITHIN_MS).unref();
  }

  /** It waits out an outage of the ledger, since nothing else knows how the last requests ended. */
  async close(): Promise<void> {
    this.#closed.abort();
    this.#cut();
    try {
      await retryThroughOutage('Recording the end of a write', async () => this.writes?.close());
    } finally {
      for (const event of this.trace.openEvents) this.trace.end(event);
      await retryThroughOutage('Saving network events', () => this.trace.save());
    }
  }

  #cut(): void {
    for (const socket of this.#sockets) socket.destroy(new Error('The connection was cut'));
  }
}
