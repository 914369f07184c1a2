import { constants, openSync, readSync, writeSync } from 'node:fs';
import { Socket, type SocketConstructorOpts } from 'node:net';
import { Writable } from 'node:stream';
import { ReadStream } from 'node:tty';
import type { TerminalSize } from '../protocol/messages.js';
import { libc } from './libc.js';

const O_CLOEXEC = 0o2000000;
const TIOCSPTLCK = 0x40045431;
const TIOCGPTN = 0x80045430;
const TIOCSWINSZ = 0x5414;
const IPPROTO_TCP = 6;
const TCP_QUICKACK = 12;
const TERMINAL_RETRY_MS = 10;
/** The most that an unprivileged process can make a pipe hold. */
const MAX_PIPE_BYTES = 1024 * 1024;

/** Every reader handles a chunk before the next read, so one buffer serves them all. */
const readBuffer = Buffer.allocUnsafeSlow(64 * 1024);

/** Makes a real pipe. Node gives its children sockets, with which /dev/stdout cannot be opened. */
export function makePipe(): { read: number; write: number } {
  const ends = new Int32Array(2);
  libc.pipe2(ends, O_CLOEXEC);
  return { read: Number(ends[0]), write: Number(ends[1]) };
}

/** A program may exit without reading its input, so errors are ignored. */
export const pipeWriter = (fd: number): Socket =>
  new Socket({ fd, readable: false, writable: true }).on('error', () => {});

export const pipeReader = (fd: number): Socket =>
  new Socket({ fd, readable: true, writable: false }).on('error', () => {});

/** Makes a pseudo-terminal. `fd` is the agent's end, and `path` is the program's. */
export function makeTerminal(size: TerminalSize): { fd: number; path: string } {
  const fd = openSync('/dev/ptmx', constants.O_RDWR | constants.O_NOCTTY | constants.O_NONBLOCK);
  const number = new Int32Array(1);
  libc.ioctl(fd, TIOCSPTLCK, number);
  libc.ioctl(fd, TIOCGPTN, number);
  resizeTerminal(fd, size);
  return { fd, path: `/dev/pts/${number[0]}` };
}

export function resizeTerminal(fd: number, { rows, columns }: TerminalSize): void {
  libc.ioctl(fd, TIOCSWINSZ, new Uint16Array([rows, columns, 0, 0]));
}

/** Passes all that a pipe or a terminal delivers to `onChunk`, which must not keep the chunk. */
export class OutputReader {
  readonly #socket: Socket;

  constructor(
    private readonly fd: number,
    isTerminal: boolean,
    private readonly onChunk: (chunk: Buffer) => void,
  ) {
    const callback = (bytes: number): boolean => {
      onChunk(readBuffer.subarray(0, bytes));
      return true;
    };
    const options = { onread: { buffer: readBuffer, callback } } as SocketConstructorOpts;
    this.#socket = isTerminal
      ? new ReadStream(fd, options)
      : new Socket({ ...options, fd, readable: true, writable: false });
    // A terminal reports EIO when its last user has closed it.
    this.#socket.on('error', () => {}).resume();
    // libuv takes a short read after a hang-up for the end, but a terminal gives only 4 KB at a time.
    if (isTerminal) this.#socket.prependOnceListener('end', () => this.drain());
  }

  get isOpen(): boolean {
    return !this.#socket.destroyed;
  }

  /** Reads what has been written so far, without waiting for more. */
  drain(): void {
    try {
      for (let total = 0; this.isOpen && total < MAX_PIPE_BYTES; ) {
        const bytes = readSync(this.fd, readBuffer);
        if (bytes === 0) return;
        this.onChunk(readBuffer.subarray(0, bytes));
        total += bytes;
      }
    } catch (error) {
      if (!['EAGAIN', 'EIO'].includes(String((error as NodeJS.ErrnoException).code))) throw error;
    }
  }

  /** This does not wait for the end of the file, since a process of another action may have opened the pipe. */
  close(): void {
    this.drain();
    this.#socket.destroy();
  }
}

/** Writes to the agent's end of a terminal. Node's own stream would block the agent while the terminal is full. */
export function terminalWriter(fd: number, isOpen: () => boolean): Writable {
  const write = (chunk: Buffer, done: () => void): void => {
    let written = 0;
    try {
      written = isOpen() ? writeSync(fd, chunk) : chunk.length;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== 'EAGAIN') written = chunk.length;
    }
    if (written === chunk.length) done();
    else setTimeout(write, written > 0 ? 0 : TERMINAL_RETRY_MS, chunk.subarray(written), done);
  };
  return new Writable({ write: (chunk, _, done) => write(chunk, done) });
}

/**
 * Turns off delayed acknowledgements, which Linux keeps turning on again. A client such as BusyBox's `nc` holds back a
 * small write until the one before it is acknowledged, which would add 40 ms to a request.
 */
export function acknowledgeAtOnce(socket: Socket): void {
  const on = new Int32Array([1]);
  const { fd } = (socket as unknown as { _handle: { fd: number } })._handle;
  socket.on(
    'data',
    () => socket.destroyed || libc.setSocketOption(fd, IPPROTO_TCP, TCP_QUICKACK, on, on.byteLength),
  );
}
