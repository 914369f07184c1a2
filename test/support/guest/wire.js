import { Writable } from 'node:stream';
import { setImmediate as tick } from 'node:timers/promises';
import fc from 'fast-check';
import { encodeFrame } from '../../../dist/guest/protocol/frames.js';

/** The sizes of the chunks in which a byte stream arrives, used in turn. */
export const chunkSizes = fc.array(
  fc.oneof(fc.integer({ min: 1, max: 12 }), fc.integer({ min: 1, max: 100_000 })),
  {
    minLength: 1,
  },
);

export function split(bytes, sizes) {
  const chunks = [];
  for (let at = 0; at < bytes.length; at += chunks.at(-1).length)
    chunks.push(bytes.subarray(at, at + sizes[chunks.length % sizes.length]));
  return chunks;
}

export const frameOf = (type, id, payload) => Buffer.concat(encodeFrame(type, id, payload));
export const jsonFrameOf = (type, id, value) => frameOf(type, id, Buffer.from(JSON.stringify(value)));

/** Bytes that differ with their position and the seed, so that a piece in the wrong place or stream is noticed. */
export function patternOf(length, seed = 0) {
  const bytes = Buffer.allocUnsafe(length);
  for (let at = 0; at < length; at++) bytes[at] = (at % 251) + (at >> 10) + seed;
  return bytes;
}

/** One direction of a byte stream, which gives `receive` what is written, in chunks of these sizes. */
export class Wire extends Writable {
  bytes = 0;

  constructor(receive, sizes = [65_536]) {
    super();
    this.deliver = (bytes) => {
      this.bytes += bytes.length;
      for (const chunk of split(bytes, sizes)) receive(chunk);
    };
  }

  _writev(writes, done) {
    setImmediate(() => {
      this.deliver(Buffer.concat(writes.map(({ chunk }) => chunk)));
      done();
    });
  }
}

/** Waits until nothing more moves on these wires. */
export async function untilQuiet(...wires) {
  for (let quietTicks = 0; quietTicks < 3; ) {
    await tick();
    quietTicks = wires.some(({ writableLength }) => writableLength > 0) ? 0 : quietTicks + 1;
  }
}
