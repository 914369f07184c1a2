import { setTimeout as sleep } from 'node:timers/promises';

const CHECK_EVERY_MS = 100;
const STALL_MS = 500;
/** Long enough to read the socket events that have queued up, even through a container's relay. */
const CATCH_UP_MS = 300;
const MAX_CATCH_UPS = 5;

/**
 * Detects when the worker has not run for a while, as after a freeze or heavy swapping. Just after such a stall,
 * the worker has not yet seen which clients disconnected, so a write to one of them seems to succeed.
 */
export class StallDetector {
  #checkedAt = performance.now();
  #endedAt = Number.NEGATIVE_INFINITY;

  constructor() {
    setInterval(() => this.#check(), CHECK_EVERY_MS).unref();
  }

  /** Whether a stall has ended after `time`, which is from `performance.now()`. */
  hasStalledSince(time: number): boolean {
    return this.#check() > time;
  }

  /** Waits for queued socket events if a stall has just ended, and otherwise resolves at once. */
  async catchUp(): Promise<void> {
    for (
      let count = 0;
      count < MAX_CATCH_UPS && this.hasStalledSince(performance.now() - CATCH_UP_MS);
      count++
    )
      await sleep(CATCH_UP_MS);
  }

  /** Checks for a stall, and returns when the last one ended. */
  #check(): number {
    const now = performance.now();
    if (now - this.#checkedAt > STALL_MS) this.#endedAt = now;
    this.#checkedAt = now;
    return this.#endedAt;
  }
}
