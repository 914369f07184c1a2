/**
 * A worker begins a session by writing a greeting: a fresh nonce, then the sandbox's secret key, both in hex. The
 * agent drops its previous session, and writes the nonce back. Frames follow in both directions.
 *
 * The byte stream may outlive a worker, so either side can find parts of old frames before the greeting or its
 * echo, and skips them. A workload does not know the key, so no data that it sends or downloads is a greeting.
 */
export const NONCE_CHARACTERS = 32;
export const KEY_CHARACTERS = 64;

export const greetingOf = (nonce: string, key: string): string => nonce + key;

/** Finds a text in a byte stream, even if it is split between chunks. */
export class TextFinder {
  #tail: Buffer = Buffer.alloc(0);

  constructor(
    readonly text: string,
    /** How many of the bytes before the text `find` returns. */
    private readonly bytesBefore = 0,
  ) {}

  /** If the text ends in this chunk, returns what is around its last occurrence. */
  find(chunk: Buffer): { before: Buffer; after: Buffer } | undefined {
    const bytes = Buffer.concat([this.#tail, chunk]);
    const at = bytes.lastIndexOf(this.text);
    const end = at + this.text.length;
    const isNew = at !== -1 && end > this.#tail.length;
    this.#tail = Buffer.from(bytes.subarray(-(this.text.length + this.bytesBefore)));
    if (!isNew) return undefined;
    return { before: bytes.subarray(Math.max(0, at - this.bytesBefore), at), after: bytes.subarray(end) };
  }
}
