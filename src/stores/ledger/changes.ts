import { EventEmitter } from 'node:events';

/** How soon a change made by another process is noticed. */
const POLL_MS = 500;

export interface WaitOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

/** Lets readers wait for a row. Writers in this process wake them at once. */
export class Changes {
  readonly #emitter = new EventEmitter().setMaxListeners(0);

  announce(topic: string): void {
    this.#emitter.emit(topic);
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
      this.#emitter.on(topic, wake);
      signal?.addEventListener('abort', wake);
      const timer = setTimeout(wake, Math.max(0, Math.min(POLL_MS, deadline - Date.now())));
      try {
        const value = await read();
        if (done(value) || signal?.aborted || Date.now() >= deadline) return value;
        await woken;
      } finally {
        clearTimeout(timer);
        this.#emitter.off(topic, wake);
        signal?.removeEventListener('abort', wake);
      }
    }
  }
}
