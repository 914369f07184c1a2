import { randomUUID } from 'node:crypto';
import { EventEmitter } from 'node:events';

/** How soon a change is noticed that nobody announced here. */
const POLL_MS = 500;

export interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Carries announcements between the processes that share a ledger. */
export interface Broadcast {
  /** Goes on until it is closed. */
  listen(hear: (message: string) => void): Promise<void>;
  send(message: string): void;
  close(): Promise<void>;
}

/** Lets readers wait for a row, and writers wake them. */
export class Changes {
  readonly #emitter = new EventEmitter().setMaxListeners(0);
  readonly #mark = randomUUID();

  constructor(private readonly broadcast?: Broadcast) {
    void broadcast?.listen((message) => {
      if (!message.startsWith(this.#mark)) this.#emitter.emit(`topic ${message.slice(this.#mark.length)}`);
    });
  }

  announce(topic: string): void {
    this.#emitter.emit(`topic ${topic}`);
    this.broadcast?.send(this.#mark + topic);
  }

  /** Reads until `done` holds, time runs out or the signal aborts, and gives the last reading. */
  async until<T>(
    topic: string,
    read: () => Promise<T>,
    done: (value: T) => boolean,
    { timeoutMs = Number.POSITIVE_INFINITY, signal }: WaitOptions,
  ): Promise<T> {
    const deadline = Date.now() + timeoutMs;
    for (;;) {
      let wake = (): void => {};
      const woken = new Promise<void>((resolve) => {
        wake = resolve;
      });
      // Listen before reading, so that a change in between is not missed.
      this.#emitter.on(`topic ${topic}`, wake);
      signal?.addEventListener('abort', wake);
      const timer = setTimeout(wake, Math.max(0, Math.min(POLL_MS, deadline - Date.now())));
      try {
        const value = await read();
        if (done(value) || signal?.aborted || Date.now() >= deadline) return value;
        await woken;
      } finally {
        clearTimeout(timer);
        this.#emitter.off(`topic ${topic}`, wake);
        signal?.removeEventListener('abort', wake);
      }
    }
  }
}
