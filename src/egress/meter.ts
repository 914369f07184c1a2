import { finished, Writable } from 'node:stream';
import { setImmediate as nextTurn, setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import type { Budget } from '../request/environment.js';
import { KiB, MiB } from '../shared/limits.js';
import type { EgressEvent } from '../shared/network/events.js';
import { Blocked } from './blocked.js';
import { recycle } from './bulk-socket.js';
import type { EventLog } from './event-log.js';

/**
 * Bandwidth that went unused in this many recent milliseconds may still be used. This makes up for timers
 * that fire late.
 */
const BURST_MS = 50;
const BATCH_BYTES = 512 * KiB;

export type Direction = 'sentBytes' | 'receivedBytes';

/** The `before` hooks run after any wait for bandwidth, in the same tick as the write. */
export interface WriteHooks {
  beforeWrite(): void;
  afterWrite(bytes: number): void;
  beforeEnd(): void;
}

/** Enforces an operation's byte budget and bandwidth limit across all its connections, in both directions. */
export class Meter {
  #freeAt = 0;
  /**
   * Resumes one connection per turn of the event loop, so that hundreds of downloads do not block the
   * worker's other work.
   */
  readonly #resuming = pLimit(1);

  constructor(
    private readonly budget: Budget,
    private readonly eventLog: EventLog,
    private usedBytes: number,
  ) {}

  get remainingBytes(): number {
    return this.budget.egressMb * MiB - this.usedBytes;
  }

  /** Counts the bytes, and waits until the bandwidth limit lets them through. Throws if they exceed the budget. */
  async charge(event: EgressEvent, direction: Direction, bytes: number): Promise<void> {
    if (bytes > this.remainingBytes) throw this.exceeded();
    this.usedBytes += bytes;
    event[direction] += bytes;
    this.eventLog.touch(event);
    const { egressMbPerSecond } = this.budget;
    if (!egressMbPerSecond) return;
    const now = performance.now();
    this.#freeAt = Math.max(this.#freeAt, now - BURST_MS) + (1000 * bytes) / (egressMbPerSecond * MiB);
    if (this.#freeAt > now) await sleep(this.#freeAt - now);
  }

  /**
   * Returns a stream that counts bytes and writes them to `sink`, and that ends or fails together with `sink`.
   * Chunks from one turn of the event loop are written in one batch, since a system call for each TLS record would
   * cost more than the encryption.
   */
  meteredWriter(sink: Writable, event: EgressEvent, direction: Direction, hooks?: WriteHooks): Writable {
    const write = async (chunks: Buffer[]): Promise<void> => {
      const bytes = chunks.reduce((total, { length }) => total + length, 0);
      await this.charge(event, direction, bytes);
      hooks?.beforeWrite();
      sink.cork();
      const written = chunks.map((chunk) => new Promise((resolve) => sink.write(chunk, resolve)));
      sink.uncork();
      const failure = await written.at(-1);
      if (!failure) {
        hooks?.afterWrite(bytes);
        for (const chunk of chunks) recycle(chunk);
      }
      await this.#resuming(nextTurn);
    };
    const metered = new Writable({
      // Use small batches under a bandwidth limit. With large ones, the receiver would see long pauses
      // between bursts.
      highWaterMark: this.budget.egressMbPerSecond ? undefined : BATCH_BYTES,
      writev: (batch, done) => void write(batch.map(({ chunk }) => chunk)).then(() => done(), done),
      final(done) {
        // Also listen for `close`: if its socket has failed, an HTTP message never calls the callback of
        // `end`.
        const cut = (): void => done(new Error('The connection closed before the last bytes left'));
        hooks?.beforeEnd();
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
    finished(sink, { readable: false }, (error) => error && metered.destroy(error));
    return metered;
  }

  /** The error for a transfer that exceeds the byte budget. */
  exceeded(): Blocked {
    return new Blocked('budget_exceeded', {
      detail: `The transfer exceeds the ${this.budget.egressMb} MB of resourceBudget.egressMb. Raise that.`,
    });
  }
}
