import { type Output, readRange, sizeOf } from '../../sandboxes/output/output.js';
import { MiB } from '../../shared/limits.js';

/** Finds a sequence of marker strings in output that is still growing, reading each byte about once. */
export class MarkFinder {
  /** The byte offset of each mark found so far. */
  readonly found: number[] = [];

  constructor(
    private readonly output: Output,
    private position: number,
    private readonly marks: string[],
  ) {}

  /** Searches the new output. Returns true once all marks have been found. */
  async look(): Promise<boolean> {
    for (let mark = this.marks[this.found.length]; mark !== undefined; mark = this.marks[this.found.length]) {
      const length = Math.min((await sizeOf(this.output)) - this.position, MiB);
      if (length < mark.length) return false;
      const at = (await readRange(this.output, this.position, length)).indexOf(mark);
      if (at >= 0) this.found.push(this.position + at);
      this.position += at >= 0 ? at + mark.length : length - mark.length + 1;
    }
    return true;
  }

  /**
   * The byte range between the first two marks. If the second mark is missing, the range runs to the output's
   * end.
   */
  async between(fallbackStart: number): Promise<{ start: number; end: number }> {
    const [begin, end = await sizeOf(this.output)] = this.found;
    return { start: begin === undefined ? fallbackStart : begin + (this.marks[0]?.length ?? 0), end };
  }
}
