import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';
import { logFailure } from '../../../shared/background-failure.js';
import { LedgerUnavailable } from './outage.js';

/** How often readers poll, to notice a change whose announcement did not reach this process. */
const POLL_MS = 500;
const SLOW_POLL_MS = 10_000;

export interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
  /** How long a ledger outage may last before the wait throws. Default: as long as the wait lasts. */
  maxOutageMs?: number;
  /** For a wait of days, whose change is always announced: poll rarely, unless announcements can be lost. */
  isLong?: boolean;
}

/** Carries announcements between the processes that share a ledger. */
export interface Broadcast {
  /** Keeps listening, and reconnecting, until `close`. */
  listen(onMessage: (message: string) => void): Promise<void>;
  send(message: string): void;
  close(): Promise<void>;
}

/**
 * Lets readers wait for the ledger to change. A writer calls `announce` with a topic, such as an operation's
 * key, and each reader that waits on that topic in `until` reads again.
 */
export class Changes {
  readonly #emitter = new EventEmitter().setMaxListeners(0);
  readonly #senderId = randomUUID();

  constructor(private readonly broadcast?: Broadcast) {
    void broadcast?.listen((message) => {
      if (!message.startsWith(this.#senderId))
        this.#emitter.emit(`topic ${message.slice(this.#senderId.length)}`);
    });
  }

  announce(topic: string): void {
    this.#emitter.emit(`topic ${topic}`);
    this.broadcast?.send(this.#senderId + topic);
  }

  /**
   * Reads until `done` holds, time runs out or the signal aborts, and returns the last value read. The wait
   * continues through a ledger outage, and throws only if it ends during the outage.
   */
  async until<T>(
    topic: string,
    read: () => Promise<T>,
    done: (value: T) => boolean,
    {
      timeoutMs = Number.POSITIVE_INFINITY,
      signal,
      maxOutageMs = Number.POSITIVE_INFINITY,
      isLong,
    }: WaitOptions,
  ): Promise<T> {
    const deadline = Date.now() + timeoutMs;
    const isOver = (): boolean => signal?.aborted || Date.now() >= deadline;
    const pollMs = isLong && !this.broadcast ? SLOW_POLL_MS : POLL_MS;
    let answeredAt = Date.now();
    for (;;) {
      let wake = (): void => {};
      const woken = new Promise<void>((resolve) => {
        wake = resolve;
      });
      // Listen before reading, so that a change in between is not missed.
      this.#emitter.on(`topic ${topic}`, wake);
      signal?.addEventListener('abort', wake);
      const timer = setTimeout(wake, Math.max(0, Math.min(pollMs, deadline - Date.now())));
      try {
        const value = await read();
        if (done(value) || isOver()) return value;
        answeredAt = Date.now();
        await woken;
      } catch (error) {
        if (!(error instanceof LedgerUnavailable) || isOver() || Date.now() - answeredAt >= maxOutageMs)
          throw error;
        logFailure('Watching the ledger')(error);
        await woken;
      } finally {
        clearTimeout(timer);
        this.#emitter.off(`topic ${topic}`, wake);
        signal?.removeEventListener('abort', wake);
      }
    }
  }
}
