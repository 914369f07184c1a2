import { limits } from '../limits.js';
import { spellingsOf, utf16SpellingsOf } from './spellings.js';

const GRAM_BYTES = 4;
const LONGEST_STRIDE = 32;
const MASK = Buffer.from('*');
/** `unfinishedToken` ignores shorter text, so a paused stream can show up to 7 bytes of a secret. */
const SHORTEST_TOKEN_BYTES = 8;
const NEWLINE = 0x0a;

const bucketOf = (gram: number): number => Math.imul(gram, 0x9e3779b1) >>> 14;
const BUCKETS = 2 ** 18;

/**
 * Finds and masks secret values. A mask is as long as what it hides, so lengths and offsets stay valid.
 *
 * Each encoding of a secret (a "spelling", such as its base64) is indexed by its 4-byte substrings ("grams").
 * The search looks up one gram every `#stride` bytes. The stride is short enough to land inside any spelling,
 * so the cost hardly depends on how many secrets there are.
 */
export class KnownSecrets {
  readonly #values = new Set<string>();
  readonly #spellingsByGram = new Map<number, { spelling: Buffer; mask: Buffer; offset: number }[]>();
  #usedBuckets?: Uint8Array;
  #stride = LONGEST_STRIDE;
  #margin = 0;

  /** The secrets of `base` are masked too. `add` never changes `base`, which may be shared. */
  constructor(
    values: string[] = [],
    private readonly base?: KnownSecrets,
  ) {
    for (const value of values) this.add(value);
  }

  /** How many bytes a secret can extend to either side of a chunk boundary. */
  get margin(): number {
    return Math.max(this.#margin, this.base?.margin ?? 0);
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
    this.#usedBuckets ??= new Uint8Array(BUCKETS);
    const spellings = [
      ...spellingsOf(value).map((spelling) => ({ spelling, mask: MASK })),
      ...utf16SpellingsOf(value),
    ];
    for (const { spelling, mask } of spellings.filter((encoded) => encoded.spelling.length >= GRAM_BYTES)) {
      const grams = Math.min(spelling.length - GRAM_BYTES + 1, LONGEST_STRIDE);
      this.#stride = Math.min(this.#stride, grams);
      this.#margin = Math.max(this.#margin, spelling.length - 1);
      for (let offset = 0; offset < grams; offset++) {
        const gram = spelling.readInt32LE(offset);
        this.#usedBuckets[bucketOf(gram)] = 1;
        const candidates = this.#spellingsByGram.get(gram) ?? [];
        candidates.push({ spelling, mask, offset });
        this.#spellingsByGram.set(gram, candidates);
      }
    }
  }

  /** Returns a masked copy, or the same buffer if it holds no secret. The input is never changed. */
  mask(bytes: Buffer): Buffer {
    const usedBuckets = this.#usedBuckets;
    const stride = this.#stride;
    let masked = this.base?.mask(bytes) ?? bytes;
    if (!usedBuckets) return masked;
    const view = new DataView(bytes.buffer, bytes.byteOffset, bytes.length);
    for (let at = 0; at + GRAM_BYTES <= bytes.length; at += stride) {
      const gram = view.getInt32(at, true);
      if (usedBuckets[bucketOf(gram)] === 0) continue;
      for (const { spelling, mask, offset } of this.#spellingsByGram.get(gram) ?? []) {
        const start = at - offset;
        const end = start + spelling.length;
        if (offset >= stride || start < 0 || end > bytes.length) continue;
        if (spelling.compare(bytes, start, end) !== 0) continue;
        if (masked === bytes) masked = Buffer.from(bytes);
        masked.fill(mask, start, end);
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
   * How many bytes at the end to hold back until the next chunk: the unfinished line, up to `margin`. This
   * does not depend on the secrets' values. If only the start of a real secret were held back, a workload
   * could guess the secret byte by byte, by watching which output is delayed.
   */
  undecided(bytes: Buffer): number {
    const tail = bytes.subarray(Math.max(0, bytes.length - this.margin));
    return tail.length - 1 - tail.lastIndexOf(NEWLINE);
  }

  /**
   * How many bytes at the end to hold back even after the source has gone silent, because they could be the
   * start of a secret. `sk_live_4eC3` is held, while `Downloading` and `Password:` are not. As in
   * `undecided`, the answer does not depend on the secrets' values.
   */
  unfinishedToken(bytes: Buffer): number {
    const tail = bytes.subarray(Math.max(0, bytes.length - this.margin));
    const run = tail.toString('latin1', tail.findLastIndex((byte) => byte <= 0x20 || byte >= 0x7f) + 1);
    const isFinished = /^[A-Z]?[a-z]+\.?$|^[^A-Za-z0-9]+$|([\])}>"':;,?!%]|\.\.)$/.test(run);
    return run.length < SHORTEST_TOKEN_BYTES || isFinished ? 0 : run.length;
  }
}

/** A view of `KnownSecrets` that records whether it has masked anything. */
export class TrackedSecrets extends KnownSecrets {
  hasMasked = false;
  readonly #shared: KnownSecrets;

  /** Masking through this view does not set `hasMasked` on `known`, even if `known` is tracked too. */
  constructor(known: KnownSecrets) {
    const shared = known instanceof TrackedSecrets ? known.#shared : known;
    super([], shared);
    this.#shared = shared;
  }

  override add(value: string): void {
    this.#shared.add(value);
  }

  override mask(bytes: Buffer): Buffer {
    const masked = this.#shared.mask(bytes);
    this.hasMasked ||= masked !== bytes;
    return masked;
  }
}
