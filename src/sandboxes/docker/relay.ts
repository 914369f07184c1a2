import { once } from 'node:events';
import { createServer } from 'node:http2';
import { Duplex, PassThrough } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type Docker from 'dockerode';
import { logFailure } from '../../shared/background-failure.js';
import { MiB } from '../../shared/limits.js';
import { oneLine } from '../../shared/text.js';
import type { Accept, Listener } from '../connections.js';
import { attach, demultiplex, tolerate } from './engine.js';

/** Brings a pod's connections out through the engine's API, which is all that the worker shares with it. */
export async function startRelay(
  docker: Docker,
  options: Docker.ContainerCreateOptions,
  accept: Accept,
): Promise<Listener> {
  const container = docker.getContainer(options.name ?? '');
  const remove = (): Promise<unknown> => container.remove({ force: true }).catch(tolerate(404, 409));
  // A worker that died may have left one.
  await remove();
  await docker.createContainer(options);
  const socket = await attach(container, { stdin: true });

  let complaint = '';
  const incoming = new PassThrough();
  const frames = demultiplex((stream, bytes) => {
    if (stream === 'stdout') return new Promise((resolve) => incoming.write(bytes, () => resolve()));
    complaint = (complaint + bytes).slice(-2000);
  });
  const ended = pipeline(socket, frames)
    .catch(() => {})
    .finally(() => incoming.end());
  const server = createServer({
    settings: { initialWindowSize: MiB, maxFrameSize: MiB },
    maxSessionMemory: 1024,
  })
    .on('session', (session) => session.setLocalWindowSize(2 ** 30))
    .on('stream', (stream) => {
      // Its connection may have been reset before it got here.
      if (stream.on('error', () => {}).destroyed || stream.closed) return;
      stream.respond();
      accept(stream);
    });
  const close = async (): Promise<void> => {
    socket.destroy();
    // With its input closed it ends by itself, and it goes with the sandbox at the latest.
    await remove().catch(logFailure('Removing a network relay'));
  };

  try {
    await container.start();
    // It speaks first, once it is listening.
    await Promise.race([once(incoming, 'readable'), ended]);
    if (incoming.readableLength === 0) throw new Error(`the relay ended (${oneLine(complaint, 400)})`);
  } catch (error) {
    await close();
    throw error;
  }
  server.emit('connection', Duplex.from({ readable: incoming, writable: socket }));
  return { close };
}
