import { constants, openSync } from 'node:fs';
import { Socket } from 'node:net';
import { Duplex } from 'node:stream';

const { O_NONBLOCK, O_RDONLY, O_RDWR } = constants;

/** Writes to the FIFO `PATH.in`, and reads from `PATH.out` until its last writer has gone. */
export function openFifoPair(path: string): Duplex {
  const source = new Socket({ fd: openSync(`${path}.out`, O_RDONLY | O_NONBLOCK), writable: false });
  const pair = new Duplex({
    read: () => source.resume(),
    write: (chunk, _, done) => sink.write(chunk, done),
    destroy(error, done) {
      source.destroy();
      sink.destroy();
      done(error);
    },
  });
  // Opened for reading too, so that neither the open nor a write fails when the other side has gone.
  const sink = new Socket({ fd: openSync(`${path}.in`, O_RDWR | O_NONBLOCK), readable: false });
  for (const socket of [source, sink]) socket.on('error', (error) => pair.destroy(error));
  source.on('data', (chunk) => pair.push(chunk) || source.pause()).once('end', () => pair.push(null));
  // A reader finds an error when it reads. One that comes between two reads must not crash the worker.
  return pair.on('error', () => {});
}
