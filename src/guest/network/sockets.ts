import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { connect, createServer, type Server, type Socket } from 'node:net';
import type { AgentStream } from '../protocol/stream.js';
import { type Endpoint, LOCALHOST } from './endpoint.js';
import { descriptorOf } from './peer.js';

const BATCH_BYTES = 256 * 1024;
const SOCKET_OPTIONS = { allowHalfOpen: true, noDelay: true };

/** Rejects with EADDRINUSE if a workload has the port. */
export async function listenOn(
  { address, port }: Endpoint,
  accept: (socket: Socket) => void,
): Promise<Server> {
  const server = createServer(SOCKET_OPTIONS, (socket) => accept(socket.on('error', () => {})));
  await once(server.listen(port, address), 'listening');
  // A failed accept, as when descriptors run out, loses only that connection.
  return server.on('error', () => {});
}

/** Connects to a port of localhost, which a server may have bound for IPv6 alone. */
export function connectTo(port: number): Promise<Socket> {
  const attempt = async (host: string): Promise<Socket> => {
    const socket = connect({ ...SOCKET_OPTIONS, host, port }).on('error', () => {});
    await once(socket, 'connect');
    return socket;
  };
  return attempt(LOCALHOST).catch((error) => attempt('::1').catch(() => Promise.reject(error)));
}

/**
 * Copies bytes both ways. If one side is cut off, the other is reset and not ended, so that half of a request or
 * an answer never looks whole.
 */
export function splice(socket: Socket, stream: AgentStream): void {
  const closeSocket = (): void =>
    void (stream.readableEnded ? socket.destroySoon() : socket.resetAndDestroy());
  socket.pipe(stream);
  pipeInBatches(stream, socket);
  stream.shortcut = (bytes) => writeAtOnce(socket, bytes);
  socket.once('close', (hadError) => {
    if (hadError || !socket.readableEnded) stream.destroy();
  });
  if (stream.destroyed) closeSocket();
  else stream.once('close', closeSocket);
}

/** Writes as much as the kernel takes without waiting, and returns how much. `socket.write` would keep the buffer. */
function writeAtOnce(socket: Socket, bytes: Buffer): number {
  if (!socket.writable || socket.writableLength > 0) return 0;
  try {
    return writeSync(descriptorOf(socket), bytes);
  } catch {
    // The socket is full, or has failed. The write that follows waits, or reports the failure.
    return 0;
  }
}

/** Like `pipe`, but the pieces of one frame go in one write, which takes a quarter less CPU in a download. */
function pipeInBatches(stream: AgentStream, socket: Socket): void {
  socket.on('drain', () => stream.resume());
  stream.once('end', () => socket.end());
  stream.on('data', (chunk) => {
    if (!socket.writableCorked) {
      socket.cork();
      process.nextTick(() => socket.uncork());
    }
    if (!socket.write(chunk) && socket.writableLength >= BATCH_BYTES) stream.pause();
  });
}
