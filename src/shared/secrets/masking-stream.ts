import { Transform, type TransformCallback } from 'node:stream';
import type { KnownSecrets } from './known-secrets.js';

/** After this much silence an unfinished line is passed on, except for a token that may be incomplete. */
export const SILENCE_MS = 2000;

interface MaskingOptions {
  /**
   * A live stream passes on each finished line at once. Any other stream holds back enough bytes for the
   * longest encoded secret, until more come or the stream ends.
   */
  isLive: boolean;
  /** Called before any masked byte is passed on. An error that it throws fails the stream. */
  onFound?(): void;
}

/** Masks secrets in a stream, also those that are split across chunks. */
export class MaskingStream extends Transform {
  /** The last bytes as they came. The final `#held` of them have not been passed on. */
  #recent: Buffer = Buffer.alloc(0);
  #held = 0;
  #timer?: NodeJS.Timeout;

  constructor(
    private readonly known: KnownSecrets,
    private readonly options: MaskingOptions,
  ) {
    super();
  }

  override _transform(chunk: Buffer, _: BufferEncoding, done: TransformCallback): void {
    const window = Buffer.concat([this.#recent, chunk]);
    const waiting = this.#held + chunk.length;
    const { isLive } = this.options;
    this.#pass(window, waiting, Math.min(waiting, isLive ? this.known.undecided(window) : this.known.margin));
    if (isLive && !this.destroyed)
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

  /**
   * Passes on the held bytes, unless data is still buffered: the pause then comes from a slow reader, not the
   * source.
   */
  #onSilence(): void {
    if (this.destroyed || this.#held === 0) return;
    if (this.writableLength > 0 || this.readableLength > 0) this.#timer?.refresh();
    else this.#pass(this.#recent, this.#held, Math.min(this.#held, this.known.unfinishedToken(this.#recent)));
  }

  #pass(window: Buffer, waiting: number, hold: number): void {
    const masked = this.known.mask(window);
    try {
      if (masked !== window) this.options.onFound?.();
    } catch (error) {
      return void this.destroy(error as Error);
    }
    this.#recent = window.subarray(Math.max(0, window.length - hold - this.known.margin));
    this.#held = hold;
    if (waiting > hold) this.push(masked.subarray(window.length - waiting, window.length - hold));
  }
}
