import { setTimeout as sleep } from 'node:timers/promises';

// After a stall, such as a freeze or a swap, this process has yet to read which clients hung up meanwhile.

const LOOK_EVERY_MS = 100;
const STALL_MS = 500;
/** Time enough to read what has piled up, also through a container's relay. */
const CATCH_UP_MS = 300;
const CATCH_UPS_AT_MOST = 5;

/** Tells when this process last failed to run for a while. */
export class Stalls {
  #lookedAt = performance.now();
  #endedAt = Number.NEGATIVE_INFINITY;

  constructor() {
    setInterval(() => this.#look(), LOOK_EVERY_MS).unref();
  }

  /** `time` is from `performance.now()`. */
  hasStalledSince(time: number): boolean {
    return this.#look() > time;
  }

  /** Resolves at once, unless a stall has only just ended. */
  async catchUp(): Promise<void> {
    for (
      let count = 0;
      count < CATCH_UPS_AT_MOST && this.hasStalledSince(performance.now() - CATCH_UP_MS);
      count++
    )
      await sleep(CATCH_UP_MS);
  }

  /** Gives when the last stall ended. */
  #look(): number {
    const now = performance.now();
    if (now - this.#lookedAt > STALL_MS) this.#endedAt = now;
    this.#lookedAt = now;
    return this.#endedAt;
  }
}
