import { once } from 'node:events';
import { writeSync } from 'node:fs';
import { connect, createServer, type Server, type Socket } from 'node:net';
import { Session, type SessionOptions } from '../protocol/session.js';
import type { AgentStream } from '../protocol/stream.js';
import { type Endpoint, LOCALHOST } from './endpoint.js';

const BATCH_BYTES = 256 * 1024;
const READ_BYTES = 512 * 1024;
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

/** The worker's side of a session that needs no greeting, because its socket is new and nobody else can reach it. */
export function acceptSession(socket: Socket, onStream: SessionOptions['onStream']): Session {
  const session = new Session({ side: 'worker', transport: socket, onStream });
  socket.on('data', (chunk) => session.receive(chunk));
  return closeTogether(session, socket);
}

/** The agent's side of such a session. It reads into one large buffer, which halves the agent's cost in a download. */
export async function connectSession(
  path: string,
  onStream: (stream: AgentStream, session: Session) => void,
): Promise<void> {
  const buffer = Buffer.allocUnsafeSlow(READ_BYTES);
  const callback = (bytes: number): boolean => {
    session.receive(buffer.subarray(0, bytes));
    return true;
  };
  const socket = connect({ path, onread: { buffer, callback } });
  const session: Session = new Session({
    side: 'agent',
    transport: socket,
    areChunksReused: true,
    onStream: (stream) => onStream(stream, session),
  });
  closeTogether(session, socket);
  await once(socket, 'connect');
}

function closeTogether(session: Session, socket: Socket): Session {
  socket.on('error', () => {});
  socket.once('close', () =>
    session.close(new Error('The connection between the worker and the sandbox was cut')),
  );
  void session.closed.then(() => socket.destroy());
  return session;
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
    return writeSync((socket as unknown as { _handle: { fd: number } })._handle.fd, bytes);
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
