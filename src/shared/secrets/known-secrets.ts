import { limits } from '../limits.js';
import { spellingsOf } from './spellings.js';

const GRAM_BYTES = 4;
const LONGEST_STRIDE = 32;
const MASK = '*';
const NEWLINE = 0x0a;

const slotOf = (gram: number): number => Math.imul(gram, 0x9e3779b1) >>> 14;
const SLOTS = 2 ** 18;

/**
 * Finds and masks secret values. A mask is as long as what it hides, so lengths and offsets hold.
 *
 * It reads four bytes at every stride, which is short enough to land inside any spelling, so the
 * cost hardly depends on how many secrets there are.
 */
export class KnownSecrets {
  readonly #values = new Set<string>();
  readonly #places = new Map<number, { spelling: Buffer; offset: number }[]>();
  #slots?: Uint8Array;
  #stride = LONGEST_STRIDE;
  /** How far a secret can reach to either side of a cut. */
  margin: number;

  /** `base` is shared with others, and is not added to. */
  constructor(
    values: string[] = [],
    private readonly base?: KnownSecrets,
  ) {
    this.margin = base?.margin ?? 0;
    for (const value of values) this.add(value);
  }

  get isEmpty(): boolean {
    return this.#values.size === 0 && (this.base?.isEmpty ?? true);
  }

  has(value: string): boolean {
    return this.#values.has(value) || (this.base?.has(value) ?? false);
  }

  add(value: string): void {
    if (this.has(value) || Buffer.byteLength(value) < limits.shortestSecretBytes) return;
    this.#values.add(value);
    this.#slots ??= new Uint8Array(SLOTS);
    for (const spelling of spellingsOf(value).filter(({ length }) => length >= GRAM_BYTES)) {
      const grams = Math.min(spelling.length - GRAM_BYTES + 1, LONGEST_STRIDE);
      this.#stride = Math.min(this.#stride, grams);
      this.margin = Math.max(this.margin, spelling.length - 1);
      for (let offset = 0; offset < grams; offset++) {
        const gram = spelling.readInt32LE(offset);
        this.#slots[slotOf(gram)] = 1;
        const places = this.#places.get(gram) ?? [];
        places.push({ spelling, offset });
        this.#places.set(gram, places);
      }
    }
  }

  /** Gives the same buffer when it holds no secret, and never changes it. */
  mask(bytes: Buffer): Buffer {
    const slots = this.#slots;
    const stride = this.#stride;
    let masked = this.base?.mask(bytes) ?? bytes;
    if (!slots) return masked;
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    for (let at = 0; at + GRAM_BYTES <= bytes.length; at += stride) {
      const gram = view.getInt32(at, true);
      if (slots[slotOf(gram)] === 0) continue;
      for (const { spelling, offset } of this.#places.get(gram) ?? []) {
        const start = at - offset;
        const end = start + spelling.length;
        if (offset >= stride || start < 0 || end > bytes.length) continue;
        if (spelling.compare(bytes, start, end) !== 0) continue;
        if (masked === bytes) masked = Buffer.from(bytes);
        masked.fill(MASK, start, end);
      }
    }
    return masked;
  }

  maskText(text: string, encoding: BufferEncoding = 'utf8'): string {
    const bytes = Buffer.from(text, encoding);
    const masked = this.mask(bytes);
    return masked === bytes ? text : masked.toString(encoding);
  }

  /**
   * How many bytes at the end must wait for what follows: the unfinished line, up to the margin.
   * Holding only what really begins a secret would let a workload guess one byte by byte.
   */
  undecided(bytes: Buffer): number {
    const tail = bytes.subarray(Math.max(0, bytes.length - this.margin));
    return tail.length - 1 - tail.lastIndexOf(NEWLINE);
  }
}
