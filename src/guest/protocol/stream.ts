import { Duplex, type Writable } from 'node:stream';
import { type Frame, type FrameType, MAX_PAYLOAD_BYTES, ProtocolError } from './frames.js';

/** How many bytes a sender may send before it gets credit. The window grows only as the receiver reads. */
export const FIRST_WINDOW_BYTES = 64 * 1024;
export const MAX_WINDOW_BYTES = 2 * 1024 * 1024;
/** A piece keeps its whole chunk in memory, so it is copied if the chunk is this many times its size. */
const MAX_CHUNK_RATIO = 4;
/** Each buffer costs far more than a byte. So once this many pieces are unread, small ones are gathered into one. */
const MAX_UNREAD_PIECES = 16;
const GATHERED_BYTES = 4096;
const MAX_ERROR_CHARACTERS = 1000;

/** Sends one frame of a stream. `done` is called when the transport has taken the frame. */
export type Send = (type: FrameType, payload?: Buffer | Buffer[], done?: () => void) => void;

export const encodeJson = (value: unknown): Buffer => Buffer.from(JSON.stringify(value ?? null));

export function decodeJson({ pieces }: Frame): unknown {
  try {
    return JSON.parse(String(Buffer.concat(pieces)));
  } catch {
    throw new ProtocolError('A frame is not valid JSON');
  }
}

/** Splits chunks after at most `limit` bytes, without copying. */
function takeBytes(chunks: Buffer[], limit: number): { taken: Buffer[]; bytes: number; rest: Buffer[] } {
  let bytes = 0;
  for (const [index, chunk] of chunks.entries()) {
    if (bytes + chunk.length > limit) {
      const taken = [...chunks.slice(0, index), chunk.subarray(0, limit - bytes)];
      return { taken, bytes: limit, rest: [chunk.subarray(limit - bytes), ...chunks.slice(index + 1)] };
    }
    bytes += chunk.length;
  }
  return { taken: chunks, bytes, rest: [] };
}

/** The other side has given up a stream. The message and the code come from that side, and are untrusted. */
export class StreamReset extends Error {
  constructor(
    message: string,
    readonly code: string,
  ) {
    super(message);
  }
}

/**
 * One request, with bytes in both directions and at most one reply. Like a TCP connection, each direction ends
 * by itself, and `destroy` resets the stream.
 */
export class AgentStream extends Duplex {
  /** The other side's reply, which is not validated. It rejects if the stream closes first. */
  readonly reply: Promise<unknown>;
  /**
   * If set, this is offered borrowed bytes while none are unread. It returns how many it has taken, and must not
   * keep the buffer. The rest are read as usual.
   */
  shortcut?: (bytes: Buffer) => number;
  #settleReply!: { resolve(value: unknown): void; reject(error: Error): void };

  #sendableBytes = FIRST_WINDOW_BYTES;
  #waitingWrite?: () => void;
  #hasSentEnd = false;

  #windowBytes = FIRST_WINDOW_BYTES;
  #receivableBytes = FIRST_WINDOW_BYTES;
  #hasReceivedEnd = false;
  #reset?: StreamReset;
  #piecesSinceRead = 0;
  #gathered?: { buffer: Buffer; bytes: number };

  constructor(
    /** What the stream was opened with. It is not validated. */
    readonly request: unknown,
    private readonly send: Send,
    /** The byte stream of the stream's session. */
    readonly transport: Writable,
    /** Sends another request in the stream's session, ahead of any bytes that are written afterwards. */
    readonly call: (request: object, signal?: AbortSignal) => Promise<unknown>,
  ) {
    super({ highWaterMark: FIRST_WINDOW_BYTES });
    this.reply = new Promise((resolve, reject) => {
      this.#settleReply = { resolve, reject };
    });
    // A stream can fail at any time, also before its user listens or when it expects no reply.
    this.reply.catch(() => {});
    this.on('error', () => {});
  }

  /** Whether either side has given up the stream. It is destroyed only once what came before a reset has been read. */
  get isAbandoned(): boolean {
    return this.destroyed || this.#reset !== undefined;
  }

  /** Sends the reply. */
  answer(value?: unknown): void {
    if (!this.destroyed) this.send('reply', encodeJson(value));
  }

  /** Called by the session, for each frame of this stream. */
  receive(frame: Frame): void {
    if (frame.type === 'end' || frame.type === 'reset') this.#pushGathered();
    if (frame.type === 'reply') this.#settleReply.resolve(decodeJson(frame));
    else if (frame.type === 'data') this.#receiveData(frame);
    else if (frame.type === 'credit') this.#receiveCredit(frame);
    else if (frame.type === 'reset') this.#receiveReset(frame);
    else {
      this.#hasReceivedEnd = true;
      this.push(null);
    }
  }

  /** Like `receive`, for a data frame whose buffer is about to be reused. Returns how many bytes had to be copied. */
  receiveBorrowed({ pieces, bytes }: Frame): number {
    this.#spendCredit(bytes);
    let copiedBytes = 0;
    for (const piece of pieces) {
      const isNext = this.readableFlowing && this.readableLength === 0 && !this.#gathered;
      const rest = piece.subarray((isNext && this.shortcut?.(piece)) || 0);
      if (rest.length > 0) this.#keep(Buffer.from(rest));
      else this.#grantCredit();
      copiedBytes += rest.length;
    }
    return copiedBytes;
  }

  #receiveData({ pieces, bytes }: Frame): void {
    this.#spendCredit(bytes);
    for (const piece of pieces) this.#keep(piece);
  }

  #spendCredit(bytes: number): void {
    this.#receivableBytes -= bytes;
    if (this.#hasReceivedEnd || this.#reset || this.#receivableBytes < 0)
      throw new ProtocolError('A stream got more data than it allowed');
  }

  #keep(piece: Buffer): void {
    if (this.#gathered && this.#gathered.bytes + piece.length > GATHERED_BYTES) this.#pushGathered();
    this.#piecesSinceRead = this.readableLength === 0 ? 0 : this.#piecesSinceRead + 1;
    if (this.#gathered || (this.#piecesSinceRead >= MAX_UNREAD_PIECES && piece.length < GATHERED_BYTES)) {
      this.#gathered ??= { buffer: Buffer.alloc(GATHERED_BYTES), bytes: 0 };
      this.#gathered.bytes += piece.copy(this.#gathered.buffer, this.#gathered.bytes);
    } else this.push(piece.length * MAX_CHUNK_RATIO < piece.buffer.byteLength ? Buffer.from(piece) : piece);
  }

  #pushGathered(): void {
    const gathered = this.#gathered;
    this.#gathered = undefined;
    if (gathered) this.push(gathered.buffer.subarray(0, gathered.bytes));
  }

  #receiveCredit({ pieces, bytes }: Frame): void {
    if (bytes !== 4) throw new ProtocolError('A credit has a wrong length');
    this.#sendableBytes += Buffer.concat(pieces).readUInt32BE();
    this.#resumeWrite();
  }

  /** What arrived before a reset can still be read. */
  #receiveReset(frame: Frame): void {
    if (this.#reset) return;
    const { message, code } = Object(decodeJson(frame));
    const text = (value: unknown, fallback: string): string =>
      typeof value === 'string' ? value.slice(0, MAX_ERROR_CHARACTERS) : fallback;
    this.#reset = new StreamReset(
      text(message, 'The other side closed the stream'),
      text(code, 'ECONNRESET'),
    );
    this.#settleReply.reject(this.#reset);
    this.#resumeWrite();
    if (this.readableEnded) this.destroy();
    else if (this.#hasReceivedEnd) this.once('end', () => this.destroy());
    else if (this.readableLength === 0) this.destroy(this.#reset);
  }

  #resumeWrite(): void {
    const resume = this.#waitingWrite;
    this.#waitingWrite = undefined;
    resume?.();
  }

  /** `read` is overridden because `_read` is not called again until more data has been pushed. */
  override read(size?: number): Buffer | string | null {
    // Node calls `read(0)` by itself, with no reader.
    if (size !== 0) {
      this.#piecesSinceRead = 0;
      this.#pushGathered();
    }
    const chunk = super.read(size);
    if (this.#reset && !this.#hasReceivedEnd && this.readableLength === 0)
      process.nextTick(() => this.destroy(this.#reset));
    else this.#grantCredit();
    return chunk;
  }

  override _read(): void {}

  #grantCredit(): void {
    if (this.destroyed || this.#hasReceivedEnd || this.#reset) return;
    const unreadBytes = this.#receivableBytes + this.readableLength + (this.#gathered?.bytes ?? 0);
    if (unreadBytes > this.#windowBytes / 2) return;
    this.#windowBytes = Math.min(2 * this.#windowBytes, MAX_WINDOW_BYTES);
    const credit = Buffer.allocUnsafe(4);
    credit.writeUInt32BE(this.#windowBytes - unreadBytes);
    this.#receivableBytes += this.#windowBytes - unreadBytes;
    this.send('credit', credit);
  }

  override _write(chunk: Buffer, _: BufferEncoding, done: (error?: Error) => void): void {
    this._writev([{ chunk }], done);
  }

  /** The writes that have waited share frames. They are not joined, since the copy would double a download's cost. */
  override _writev(writes: { chunk: Buffer }[], done: (error?: Error) => void): void {
    this.#sendData(
      writes.map(({ chunk }) => chunk).filter(({ length }) => length > 0),
      done,
    );
  }

  #sendData(chunks: Buffer[], done: (error?: Error) => void): void {
    if (this.#reset) done(this.#reset);
    else if (chunks.length === 0) done();
    else if (this.#sendableBytes === 0) this.#waitingWrite = () => this.#sendData(chunks, done);
    else {
      const { taken, bytes, rest } = takeBytes(chunks, Math.min(this.#sendableBytes, MAX_PAYLOAD_BYTES));
      this.#sendableBytes -= bytes;
      this.send('data', taken, () => {
        if (!this.destroyed) this.#sendData(rest, done);
        else done(new Error('The stream was closed'));
      });
    }
  }

  override _final(done: () => void): void {
    this.#hasSentEnd = true;
    if (!this.#reset) this.send('end');
    done();
  }

  override _destroy(error: NodeJS.ErrnoException | null, done: (error: Error | null) => void): void {
    if (!this.#reset && !(this.#hasSentEnd && this.#hasReceivedEnd))
      this.send(
        'reset',
        encodeJson({ message: error?.message.slice(0, MAX_ERROR_CHARACTERS), code: error?.code }),
      );
    const cause = error ?? new Error('The stream was closed');
    this.#reset ??= new StreamReset(cause.message, 'ECONNRESET');
    this.#settleReply.reject(cause);
    this.#resumeWrite();
    done(error);
  }
}
