import { MiB } from '../../shared/limits.js';
import { readRange, sizeOf } from '../common/spooled-output.js';

/** Finds marks, one after the other, in a file that grows. It reads each byte about once. */
export class MarkFinder {
  /** Where each mark that was found begins. */
  readonly found: number[] = [];

  constructor(
    private readonly file: string,
    private position: number,
    private readonly marks: string[],
  ) {}

  /** True once all are found. */
  async look(): Promise<boolean> {
    for (let mark = this.marks[this.found.length]; mark !== undefined; mark = this.marks[this.found.length]) {
      const length = Math.min(sizeOf(this.file) - this.position, MiB);
      if (length < mark.length) return false;
      const at = (await readRange(this.file, this.position, length)).indexOf(mark);
      if (at >= 0) this.found.push(this.position + at);
      this.position += at >= 0 ? at + mark.length : length - mark.length + 1;
    }
    return true;
  }

  /** The range between the first two marks. It ends with the file while the second is missing. */
  between(fallbackStart: number): { start: number; end: number } {
    const [begin, end = sizeOf(this.file)] = this.found;
    return { start: begin === undefined ? fallbackStart : begin + (this.marks[0]?.length ?? 0), end };
  }
}
