/**
 * A frame is a type (1 byte), a stream id (4), the payload's length (4), the payload, and a line feed.
 *
 * A worker can die in the middle of a frame, and the next worker's greeting then follows at once (see
 * handshake.ts). A greeting has no line feed, so it can never complete that frame.
 */
export const FRAME_TYPES = ['open', 'reply', 'data', 'credit', 'end', 'reset'] as const;
export type FrameType = (typeof FRAME_TYPES)[number];

export const MAX_PAYLOAD_BYTES = 256 * 1024;
const HEADER_BYTES = 9;
const TRAILER = Buffer.from('\n');

export interface Frame {
  type: FrameType;
  id: number;
  /** The payload, in the pieces in which it arrived. */
  pieces: Buffer[];
  bytes: number;
}

/** The other side has broken the protocol. */
export class ProtocolError extends Error {}

/** Returns the parts of a frame, to be written in order. */
export function encodeFrame(type: FrameType, id: number, payload: Buffer | Buffer[] = []): Buffer[] {
  const pieces = Array.isArray(payload) ? payload : [payload];
  const bytes = pieces.reduce((total, { length }) => total + length, 0);
  if (bytes > MAX_PAYLOAD_BYTES)
    throw new RangeError(`A message of ${bytes} bytes is too large for the sandbox's agent`);
  const header = Buffer.allocUnsafe(HEADER_BYTES);
  header.writeUInt8(FRAME_TYPES.indexOf(type));
  header.writeUInt32BE(id, 1);
  header.writeUInt32BE(bytes, 5);
  return [header, ...pieces, TRAILER];
}

/** Splits a byte stream into frames. It holds at most one unfinished frame. */
export class FrameReader {
  readonly #header = Buffer.alloc(HEADER_BYTES);
  #headerBytes = 0;
  #frame?: Frame;
  #missingBytes = 0;

  constructor(
    /**
     * Whether each chunk is overwritten once it has been read. The parts of a data frame are then yielded as they
     * arrive, each as a frame, and other payloads are copied. Only for a byte stream that no later session uses.
     */
    private readonly areChunksReused = false,
  ) {}

  /** Yields the frames that `chunk` completes. Throws a `ProtocolError` at a malformed one. */
  *read(chunk: Buffer): Generator<Frame> {
    for (let at = 0; at < chunk.length; ) {
      const frame = this.#frame;
      if (!frame) {
        const copied = chunk.copy(this.#header, this.#headerBytes, at);
        at += copied;
        this.#headerBytes += copied;
        if (this.#headerBytes === HEADER_BYTES) this.#beginFrame();
      } else if (this.#missingBytes > 0) {
        const piece = chunk.subarray(at, at + this.#missingBytes);
        at += piece.length;
        this.#missingBytes -= piece.length;
        if (!this.areChunksReused) frame.pieces.push(piece);
        else if (frame.type === 'data') yield { ...frame, pieces: [piece], bytes: piece.length };
        else frame.pieces.push(Buffer.from(piece));
      } else {
        if (chunk[at++] !== TRAILER[0]) throw new ProtocolError('A frame does not end where its length says');
        this.#frame = undefined;
        if (!this.areChunksReused || frame.type !== 'data') yield frame;
      }
    }
  }

  #beginFrame(): void {
    const type = FRAME_TYPES[this.#header.readUInt8()];
    const bytes = this.#header.readUInt32BE(5);
    if (!type || bytes > MAX_PAYLOAD_BYTES) throw new ProtocolError('A frame has a wrong type or length');
    this.#frame = { type, id: this.#header.readUInt32BE(1), pieces: [], bytes };
    this.#missingBytes = bytes;
    this.#headerBytes = 0;
  }
}
