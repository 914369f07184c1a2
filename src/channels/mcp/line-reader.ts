import { type Output, readRange, sizeOf } from '../../sandboxes/output/output.js';
import { KiB } from '../../shared/limits.js';

const CHUNK_BYTES = 256 * KiB;

/** Reads the lines of an output that may still grow. */
export class LineReader {
  /** Where the next line begins. */
  offset = 0;
  /** How far the search for that line's end has got. `#chunk` holds the bytes from there that were already read. */
  #searched = 0;
  #chunk: Buffer = Buffer.alloc(0);
  #isSkippingLine = false;

  constructor(
    private readonly output: Output,
    private readonly maxLineBytes: number,
  ) {}

  /** Returns undefined if no whole line is there yet. A line that is too long is reported once, with no text. */
  async next(): Promise<{ offset: number; text?: string } | undefined> {
    for (;;) {
      if (this.#chunk.length === 0) {
        const length = Math.min((await sizeOf(this.output)) - this.#searched, CHUNK_BYTES);
        if (length <= 0) return undefined;
        this.#chunk = await readRange(this.output, this.#searched, length);
      }
      const newline = this.#chunk.indexOf('\n');
      const part = this.#chunk.subarray(0, newline < 0 ? undefined : newline + 1);
      this.#chunk = this.#chunk.subarray(part.length);
      this.#searched += part.length;
      const { offset } = this;
      const bytes = this.#searched - offset;
      const wasSkipping = this.#isSkippingLine;
      this.#isSkippingLine = newline < 0 && bytes > this.maxLineBytes;
      if (newline >= 0) this.offset = this.#searched;
      if (wasSkipping) continue;
      if (bytes > this.maxLineBytes) return { offset };
      if (newline >= 0)
        return {
          offset,
          text: String(bytes === part.length ? part : await readRange(this.output, offset, bytes)),
        };
    }
  }

  /** Moves forward to an offset, unless the reader is already past it. */
  skipTo(offset: number): void {
    if (offset <= this.offset) return;
    this.offset = this.#searched = offset;
    this.#chunk = Buffer.alloc(0);
  }
}
