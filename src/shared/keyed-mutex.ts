/** Runs work one piece at a time for each key, in order of arrival. */
export class KeyedMutex {
  readonly #last = new Map<string, Promise<unknown>>();

  /** Aborting `signal` leaves the queue, but does not stop work that has begun. */
  async take<T>(key: string, work: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    signal?.throwIfAborted();
    const before = this.#last.get(key) ?? Promise.resolve();
    const turn = new Promise<void>((resolve, reject) => {
      const leave = (): void => reject(signal?.reason);
      signal?.addEventListener('abort', leave);
      void before.then(() => {
        signal?.removeEventListener('abort', leave);
        resolve();
      });
    }).then(work);
    const last: Promise<unknown> = Promise.allSettled([before, turn]).then(() => {
      if (this.#last.get(key) === last) this.#last.delete(key);
    });
    this.#last.set(key, last);
    return turn;
  }
}
