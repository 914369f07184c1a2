import { Transform, type TransformCallback } from 'node:stream';
import type { KnownSecrets } from './known-secrets.js';

/** An unfinished line is let through after this much silence, so that no stream stalls for good. */
export const SILENCE_MS = 2000;

/** Masks secrets in a stream, also those that are split across chunks. */
export class MaskingStream extends Transform {
  /** The last bytes as they came. The final `#held` of them have not been passed on. */
  #recent: Buffer = Buffer.alloc(0);
  #held = 0;
  #timer?: NodeJS.Timeout;

  constructor(
    private readonly known: KnownSecrets,
    /** A stream that is not `isLive` holds back all that could matter, for as long as it takes. */
    private readonly options: { isLive: boolean; onFound?(): void },
  ) {
    super();
  }

  override _transform(chunk: Buffer, _: BufferEncoding, done: TransformCallback): void {
    const window = Buffer.concat([this.#recent, chunk]);
    const waiting = this.#held + chunk.length;
    const { isLive } = this.options;
    this.#pass(window, waiting, Math.min(waiting, isLive ? this.known.undecided(window) : this.known.margin));
    if (isLive)
      this.#timer =
        this.#timer?.refresh() ?? setTimeout(() => setImmediate(() => this.#onSilence()), SILENCE_MS);
    done();
  }

  override _flush(done: TransformCallback): void {
    this.#pass(this.#recent, this.#held, 0);
    done();
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    clearTimeout(this.#timer);
    done(error);
  }

  /** A reader that is slow must not be able to pass for a source that is silent. */
  #onSilence(): void {
    if (this.destroyed || this.#held === 0) return;
    if (this.writableLength > 0 || this.readableLength > 0) this.#timer?.refresh();
    else this.#pass(this.#recent, this.#held, 0);
  }

  #pass(window: Buffer, waiting: number, hold: number): void {
    const masked = this.known.mask(window);
    if (masked !== window) this.options.onFound?.();
    this.#recent = window.subarray(Math.max(0, window.length - hold - this.known.margin));
    this.#held = hold;
    if (waiting > hold) this.push(masked.subarray(window.length - waiting, window.length - hold));
  }
}
