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

/**
 * Starts a relay: a helper container that listens on a port of the sandbox's loopback (see relay-main.cts).
 * The worker can reach a sandbox only through Docker's API, so the relay sends each connection as an HTTP/2
 * stream over its stdin and stdout. Each stream is passed to `accept`.
 */
export async function startRelay(
  docker: Docker,
  options: Docker.ContainerCreateOptions & { name: string },
  accept: Accept,
): Promise<Listener> {
  const container = docker.getContainer(options.name);
  const remove = (): Promise<unknown> => container.remove({ force: true }).catch(tolerate(404, 409));
  // A worker that died may have left its relay container.
  await remove();
  await docker.createContainer(options);
  const socket = await attach(container, { stdin: true });

  let errorText = '';
  const incoming = new PassThrough();
  const frames = demultiplex((stream, bytes) => {
    if (stream === 'stdout') return new Promise((resolve) => incoming.write(bytes, () => resolve()));
    errorText = (errorText + bytes).slice(-2000);
  });
  const ended = pipeline(socket, frames)
    .catch(() => {})
    .finally(() => incoming.end());
  // Raise HTTP/2's 64 KiB flow-control windows, which would slow down large transfers, and its 10 MB session
  // memory limit, which many open connections would exceed.
  const server = createServer({
    settings: { initialWindowSize: MiB, maxFrameSize: MiB },
    maxSessionMemory: 1024,
  })
    .on('session', (session) => session.setLocalWindowSize(2 ** 30))
    .on('stream', (stream) => {
      // The stream's connection may already have been reset.
      if (stream.on('error', () => {}).destroyed || stream.closed) return;
      stream.respond();
      accept(stream);
    });
  const close = async (): Promise<void> => {
    socket.destroy();
    // A failure is only logged: the relay exits once its stdin closes, and is removed with the sandbox at the
    // latest.
    await remove().catch(logFailure('Removing a network relay'));
  };

  try {
    await container.start();
    // Wait until the relay is listening, which it shows by sending its first bytes.
    await Promise.race([once(incoming, 'readable'), ended]);
    if (incoming.readableLength === 0) throw new Error(`the relay ended (${oneLine(errorText, 400)})`);
  } catch (error) {
    await close();
    throw error;
  }
  server.emit('connection', Duplex.from({ readable: incoming, writable: socket }));
  return { close, hasFailed: () => incoming.writableEnded };
}
