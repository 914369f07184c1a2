import { sha256 } from '../../shared/fingerprint.js';
import { KiB, MiB } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { notSignable } from './address.js';

const CHUNK_HEAD = /^([\da-f]{1,8});chunk-signature=[\da-f]{64}\r\n$/i;
const TRAILER_SIGNATURE = /(?<=x-amz-trailer-signature:)[\da-f]{64}/;
/** The SDKs send chunks of 64 or 128 KiB. */
const CHUNK_BYTES = MiB;
const LINE_BYTES = KiB;
const TRAILER_BYTES = 16 * KiB;

/** Signs the next link of a chain of signatures. `hashes` are the last lines of its string to sign. */
export type SignNext = (kind: 'PAYLOAD' | 'TRAILER', hashes: string[]) => Promise<string>;

const malformed = (): Error =>
  notSignable('The body is not in the aws-chunked form that its x-amz-content-sha256 header names.');

/**
 * Replaces the signature of each chunk of an `aws-chunked` body, and of its trailer. The body keeps its length, and
 * only one chunk is held at a time.
 */
export async function* resignChunks(body: AsyncIterable<Buffer>, sign: SignNext): AsyncGenerator<Buffer> {
  const reader = new Reader(body[Symbol.asyncIterator]());
  for (let bytes = -1; bytes !== 0; ) {
    const [, size] = CHUNK_HEAD.exec(await reader.line()) ?? [];
    if (!size) throw malformed();
    bytes = Number.parseInt(size, 16);
    if (bytes > CHUNK_BYTES)
      throw notSignable(`A signed chunk may have ${formatBytes(CHUNK_BYTES)}. Send smaller ones.`);
    // Data is followed by a line break. The last chunk has neither.
    const data = await reader.take(bytes && bytes + 2);
    if (data.length < bytes) throw malformed();
    const signature = await sign('PAYLOAD', [sha256(''), sha256(data.subarray(0, bytes))]);
    yield Buffer.concat([Buffer.from(`${size};chunk-signature=${signature}\r\n`), data]);
  }
  const trailer = (await reader.take(TRAILER_BYTES)).toString('latin1');
  if (trailer.length === TRAILER_BYTES) throw malformed();
  const fields = trailer.split(/\r?\n/).filter((line) => line !== '' && !TRAILER_SIGNATURE.test(line));
  const signature = await sign('TRAILER', [sha256(fields.map((line) => `${line}\n`).join(''))]);
  yield Buffer.from(trailer.replace(TRAILER_SIGNATURE, signature), 'latin1');
}

class Reader {
  #unread: Buffer = Buffer.alloc(0);

  constructor(private readonly source: AsyncIterator<Buffer>) {}

  /** Returns fewer bytes only at the end of the body. */
  async take(bytes: number): Promise<Buffer> {
    await this.#fill(bytes);
    const taken = this.#unread.subarray(0, bytes);
    this.#unread = this.#unread.subarray(bytes);
    return taken;
  }

  /** Returns a line with its line break, or nothing if the line is too long. */
  async line(): Promise<string> {
    await this.#fill(LINE_BYTES);
    return (await this.take(this.#unread.subarray(0, LINE_BYTES).indexOf('\n') + 1)).toString('latin1');
  }

  async #fill(bytes: number): Promise<void> {
    const parts = [this.#unread];
    for (let held = this.#unread.length; held < bytes; ) {
      const next = await this.source.next();
      if (next.done) break;
      parts.push(next.value);
      held += next.value.length;
    }
    if (parts.length > 1) this.#unread = Buffer.concat(parts);
  }
}
