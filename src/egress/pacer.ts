import { performance } from 'node:perf_hooks';
import type { Duplex } from 'node:stream';
import { setTimeout as sleep } from 'node:timers/promises';

/** How many requests and handshakes pass without waiting, and how fast that allowance refills. */
const BURST = 32;
const REFILL_PER_SECOND = 20;
/** A worker that is never idle still lets one request through this often. */
const LONGEST_WAIT_MS = 20;

/**
 * Spaces out one process's requests and TLS handshakes. Each costs the worker's main thread about a millisecond,
 * so hundreds at once would delay every other operation. After a burst they run one at a time, each once the
 * thread has been idle for as long as it was busy since the previous one.
 */
export class Pacer {
  #allowance = BURST;
  #refilledAt = performance.now();
  #lastPassed = performance.eventLoopUtilization();
  #queue = Promise.resolve();

  /** Resolves when the socket's next request or handshake may begin. A closed socket does not wait. */
  wait(socket: Duplex): Promise<void> {
    this.#queue = this.#queue.then(() => (socket.destroyed ? undefined : this.#pass()));
    return this.#queue;
  }

  async #pass(): Promise<void> {
    const now = performance.now();
    const refill = ((now - this.#refilledAt) * REFILL_PER_SECOND) / 1000;
    this.#allowance = Math.min(BURST, this.#allowance + refill);
    this.#refilledAt = now;
    if (this.#allowance >= 1) this.#allowance--;
    else while (!this.#hasRested()) await sleep(1);
    this.#lastPassed = performance.eventLoopUtilization();
  }

  #hasRested(): boolean {
    const { idle, active } = performance.eventLoopUtilization(this.#lastPassed);
    return idle > active || idle + active > LONGEST_WAIT_MS;
  }
}
