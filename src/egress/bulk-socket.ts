// Node reads a socket 64 KiB at a time into new memory, and its HTTP parser copies that again. In a large download
// this is half of the proxy's work, so such a download is read into large buffers that are reused.

import type { IncomingMessage } from 'node:http';
import { type OnReadOpts, Socket } from 'node:net';
import { Duplex, Readable } from 'node:stream';
import { AgentStream } from '../guest/protocol/stream.js';
import { KiB, MiB } from '../shared/limits.js';

const BULK_BYTES = MiB;
const SPARES_KEPT = 8;
/** Only a larger body bypasses the HTTP parser, because its connection cannot be reused afterwards. */
const LARGE_BODY_BYTES = 8 * MiB;
/** Every socket that is not in a burst reads into this buffer, and copies the bytes at once. */
const SCRATCH = Buffer.allocUnsafeSlow(64 * KiB);

const spares: Buffer[] = [];
const lent = new WeakMap<ArrayBufferLike, Buffer>();

function keepAsSpare(buffer: Buffer | undefined): void {
  if (buffer && spares.length < SPARES_KEPT) spares.push(buffer);
}

/** Lets a chunk's buffer be reused, if a `BulkSocket` lent it. Nothing may look at the chunk afterwards. */
export function recycle({ buffer }: Buffer): void {
  keepAsSpare(lent.get(buffer));
  lent.delete(buffer);
}

/** Whether a stream has let go of a chunk when it calls the write's callback. A `PassThrough`, for one, has not. */
export const releasesWrites = (sink: unknown): boolean =>
  sink instanceof Socket || (sink instanceof AgentStream && sink.transport instanceof Socket);

/** A TCP connection that can lend its read buffers. It has the methods of a `Socket` that an HTTP agent calls. */
export class BulkSocket extends Duplex {
  /** Whether chunks may be lent. Their reader then passes each one to `recycle`. */
  lends = false;
  #socket!: Socket;
  #buffer: Buffer = SCRATCH;
  #hasEnded = false;
  /** Once set, this gets all further bytes. */
  #body?: { stream: Readable; missingBytes: number };

  static async open(connect: (onread: OnReadOpts) => Promise<Socket>): Promise<BulkSocket> {
    const bulk = new BulkSocket({ allowHalfOpen: false }).on('error', () => {});
    const socket = await connect({ buffer: () => bulk.#buffer, callback: (bytes) => bulk.#onRead(bytes) });
    bulk.#socket = Object.assign(socket, { allowHalfOpen: true })
      .on('timeout', () => bulk.emit('timeout'))
      .on('error', (error) => bulk.destroy(error))
      .once('end', () => bulk.#onEnd())
      .once('close', () => (bulk.#hasEnded && socket.writableFinished) || bulk.destroy());
    return bulk;
  }

  /**
   * Returns a response's body. A large body of known length is lent straight from the connection, past the parser.
   * The response then never ends, and the caller must destroy it.
   */
  static bodyOf(answer: IncomingMessage): Readable {
    const socket: unknown = answer.socket;
    const length = Number(answer.headers['content-length']);
    if (!(socket instanceof BulkSocket) || !(length > LARGE_BODY_BYTES)) return answer;
    // Each `read` passes bytes that have already arrived to the parser.
    while (socket.read() !== null);
    if (socket.#hasEnded || socket.destroyed || answer.complete) return answer;
    const start: Buffer = answer.read() ?? Buffer.alloc(0);
    const stream = new Readable({ read: () => socket._read() });
    if (start.length > 0) stream.push(start);
    socket.#body = { stream, missingBytes: length - start.length };
    socket.lends = true;
    return stream;
  }

  get remoteAddress(): string | undefined {
    return this.#socket.remoteAddress;
  }

  get timeout(): number | undefined {
    return this.#socket.timeout;
  }

  setTimeout(ms: number): void {
    this.#socket.setTimeout(ms);
  }

  setKeepAlive(isOn: boolean, afterMs: number): void {
    this.#socket.setKeepAlive(isOn, afterMs);
  }

  ref(): void {
    this.#socket.ref();
  }

  unref(): void {
    this.#socket.unref();
  }

  /** Returns whether to go on reading. */
  #onRead(bytes: number): boolean {
    const filled = this.#buffer;
    const isLent = bytes > SCRATCH.length;
    const chunk = isLent ? filled.subarray(0, bytes) : Buffer.from(filled.subarray(0, bytes));
    if (isLent) lent.set(filled.buffer, filled);
    else if (filled !== SCRATCH) keepAsSpare(filled);
    const isBurst = this.lends && bytes >= SCRATCH.length;
    this.#buffer = isBurst ? (spares.pop() ?? Buffer.allocUnsafeSlow(BULK_BYTES)) : SCRATCH;

    const body = this.#body;
    if (!body) return this.push(chunk);
    if (body.missingBytes <= 0) return false;
    const part = chunk.subarray(0, body.missingBytes);
    body.missingBytes -= part.length;
    const wantsMore = body.stream.push(part);
    return body.missingBytes > 0 ? wantsMore : body.stream.push(null);
  }

  #onEnd(): void {
    this.#hasEnded = true;
    if (this.#body) this.destroy();
    else {
      this.push(null);
      // A connection that waits for reuse has no reader.
      this.read(0);
    }
  }

  override _read(): void {
    this.#socket?.resume();
  }

  override _write(chunk: Buffer, _: BufferEncoding, done: (error?: Error | null) => void): void {
    this._writev([{ chunk }], done);
  }

  override _writev(writes: { chunk: Buffer }[], done: (error?: Error | null) => void): void {
    this.#socket.cork();
    for (const [index, { chunk }] of writes.entries())
      this.#socket.write(chunk, index === writes.length - 1 ? done : undefined);
    this.#socket.uncork();
  }

  override _final(done: () => void): void {
    this.#socket.end(done);
  }

  override _destroy(error: Error | null, done: (error: Error | null) => void): void {
    this.#socket.destroy();
    if (this.#body?.missingBytes) this.#body.stream.destroy(error ?? new Error('The response broke off'));
    done(error);
  }
}
