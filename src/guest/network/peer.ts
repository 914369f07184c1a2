import type { Socket } from 'node:net';

/** The C library's `poll`. */
export type Poll = (descriptors: Buffer, count: number, timeoutMs: number) => unknown;

const POLLRDHUP = 0x2000;

/** The socket's file descriptor, or a negative number once the socket is closed. */
export const descriptorOf = (socket: Socket): number =>
  (socket as unknown as { _handle?: { fd: number } })._handle?.fd ?? -1;

/** Asks the kernel whether the other end is still open. Node learns of a close only on a later turn of its loop. */
export function isPeerConnected(socket: Socket, poll: Poll): boolean {
  const descriptor = descriptorOf(socket);
  if (descriptor < 0) return false;
  // struct pollfd { int fd; short events; short revents; }
  const pollfd = Buffer.alloc(8);
  pollfd.writeInt32LE(descriptor);
  pollfd.writeInt16LE(POLLRDHUP, 4);
  poll(pollfd, 1, 0);
  return pollfd.readInt16LE(6) === 0;
}
