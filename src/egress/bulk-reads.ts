// Node reads a socket 64 KiB at a time into new memory, and its HTTP parser copies that again. For a
// large download this is three quarters of the proxy's work, so those read into large buffers that are reused.

import type { IncomingMessage } from 'node:http';
import { connect, type Socket, type TcpNetConnectOpts } from 'node:net';
import { Readable } from 'node:stream';
import { KiB, MiB } from '../shared/limits.js';

const BULK_BYTES = MiB;
const SPARES_KEPT = 8;
/** Shared by all other sockets: what lands here is copied out at once. */
const SCRATCH = Buffer.allocUnsafeSlow(64 * KiB);

const spares: Buffer[] = [];
const lent = new WeakMap<ArrayBufferLike, Buffer>();
const switches = new WeakMap<Socket, () => void>();

/** A socket like any other, until `readInBulk` is called on it. */
export function connectForBulk(options: TcpNetConnectOpts): Socket {
  let isBulk = false;
  let current: Buffer = SCRATCH;
  const callback = (bytes: number): boolean => {
    const filled = current;
    const isLent = bytes > SCRATCH.length;
    if (isLent) lent.set(filled.buffer, filled);
    if (isLent || (isBulk && filled === SCRATCH))
      current = spares.pop() ?? Buffer.allocUnsafeSlow(BULK_BYTES);
    return socket.push(isLent ? filled.subarray(0, bytes) : Buffer.from(filled.subarray(0, bytes)));
  };
  const socket: Socket = connect({ ...options, onread: { buffer: () => current, callback } });
  switches.set(socket, () => {
    isBulk = true;
  });
  return socket;
}

export function readInBulk(socket: Socket): Socket {
  switches.get(socket)?.();
  return socket;
}

/** For a chunk that has been written out, and that nobody will look at again. */
export function recycle({ buffer }: Buffer): void {
  const whole = lent.get(buffer);
  lent.delete(buffer);
  if (whole && spares.length < SPARES_KEPT) spares.push(whole);
}

/** A large body of known length is taken from the socket itself, which then cannot be used again. */
export function bodyOf(answer: IncomingMessage): Readable {
  const length = Number(answer.headers['content-length']);
  if (!(length > 8 * BULK_BYTES) || answer.complete || !switches.has(answer.socket)) return answer;
  const socket = readInBulk(answer.socket).removeAllListeners('data');
  const parsed: Buffer = answer.read() ?? Buffer.alloc(0);
  return Readable.from(restOf(socket.pause(), parsed, length - parsed.length), { objectMode: false });
}

async function* restOf(socket: Socket, parsed: Buffer, bytes: number): AsyncGenerator<Buffer> {
  if (parsed.length > 0) yield parsed;
  let left = bytes;
  for await (const chunk of socket) {
    yield chunk.subarray(0, left);
    left -= chunk.length;
    if (left <= 0) return;
  }
  throw new Error('Its answer broke off');
}
