import { finished, Writable } from 'node:stream';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Budget } from '../request/environment.js';
import { KiB, MiB } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { Blocked } from './blocked.js';
import type { Trace } from './trace.js';

/** How much unused bandwidth is carried over, which makes up for timers that fire late. */
const BURST_MS = 50;
const BATCH_BYTES = 512 * KiB;

export type Direction = 'sentBytes' | 'receivedBytes';

/** Holds all of an operation's connections, in both directions, to one budget and one bandwidth. */
export class Meter {
  #freeAt = 0;
  /** One connection goes on in each turn of the event loop, so hundreds of downloads make a turn no longer than one does. */
  readonly #resuming = pLimit(1);

  constructor(
    private readonly budget: Budget,
    private readonly trace: Trace,
    private usedBytes: number,
  ) {}

  get remainingBytes(): number {
    return this.budget.egressMb * MiB - this.usedBytes;
  }

  /** Resolves when the bytes may be passed on, and throws if they do not fit. */
  async pass(event: EgressEvent, direction: Direction, bytes: number): Promise<void> {
    if (bytes > this.remainingBytes) throw this.exceeded();
    this.usedBytes += bytes;
    event[direction] += bytes;
    this.trace.touch(event);
    const { egressMbPerSecond } = this.budget;
    if (!egressMbPerSecond) return;
    const now = performance.now();
    this.#freeAt = Math.max(this.#freeAt, now - BURST_MS) + (1000 * bytes) / (egressMbPerSecond * MiB);
    if (this.#freeAt > now) await sleep(this.#freeAt - now);
  }

  /**
   * Stands in front of `sink`, and ends or fails with it. It writes all that one turn of the event
   * loop has read in one go, since a system call for each TLS record would cost more than the cipher.
   */
  before(
    sink: Writable,
    event: EgressEvent,
    direction: Direction,
    onWritten?: (bytes: number) => void,
  ): Writable {
    const write = async (chunks: Buffer[]): Promise<void> => {
      const bytes = chunks.reduce((total, { length }) => total + length, 0);
      await this.pass(event, direction, bytes);
      sink.cork();
      const written = chunks.map((chunk) => new Promise((resolve) => sink.write(chunk, resolve)));
      sink.uncork();
      const failure = await written.at(-1);
      if (!failure) onWritten?.(bytes);
      await this.#resuming(nextTurn);
    };
    const front = new Writable({
      // Under a bandwidth limit, a large batch would come as a long silence and a burst.
      highWaterMark: this.budget.egressMbPerSecond ? undefined : BATCH_BYTES,
      writev: (batch, done) => void write(batch.map(({ chunk }) => chunk)).then(() => done(), done),
      final(done) {
        // An HTTP message whose socket has failed closes, and never calls back.
        const cut = (): void => done(new Error('The connection closed before the last bytes left'));
        sink.once('close', cut).end(() => {
          sink.off('close', cut);
          done();
        });
      },
      destroy(error, done) {
        if (error) sink.destroy(error);
        done(error);
      },
    });
    finished(sink, { readable: false }, (error) => error && front.destroy(error));
    return front;
  }

  exceeded(): Blocked {
    return new Blocked('budget_exceeded', {
      detail: `It passes the ${this.budget.egressMb} MB of resourceBudget.egressMb. Raise that.`,
    });
  }
}
