import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Server, Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { joinArgv } from '../argv.js';
import type { Accept, Listener } from '../connections.js';
import { connectionRefused } from '../errors.js';
import { inNetworkOf } from './holder.js';
import type { Host } from './host.js';
import { UTILITIES } from './toolchains.js';

const SOCKET_MAIN = fileURLToPath(new URL('./socket-main.cjs', import.meta.url));

const asDuplex = (socket: Socket): Socket => Object.assign(socket.setNoDelay(), { allowHalfOpen: true });

/**
 * Has a helper process open a socket in another network namespace. A socket stays in the namespace where it was
 * created, so the worker can then use it without a relay.
 */
async function socketIn<Kind>(enter: string[], mode: 'listen' | 'dial', port: number): Promise<Kind> {
  const [program, ...args] = joinArgv(enter, [process.execPath, SOCKET_MAIN, mode, String(port)]);
  const helper = spawn(program, args, {
    env: { PATH: UTILITIES },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const stderr = text(helper.stderr as Readable).catch(() => '');
  const [, socket] = await Promise.race([once(helper, 'message'), once(helper, 'close').then(() => [])]);
  if (socket) return socket;
  const message = /^\w*Error: (.*)/m.exec(await stderr)?.[1] ?? (await stderr);
  throw message.startsWith('connect ') ? connectionRefused(port) : new Error(message);
}

export async function listenInSandbox(
  host: Host,
  holderPid: number,
  port: number,
  accept: Accept,
): Promise<Listener> {
  const server = await socketIn<Server>(inNetworkOf(host, holderPid), 'listen', port);
  // A failed accept, as when descriptors run out, loses only that connection.
  server.on('error', () => {}).on('connection', (socket) => accept(asDuplex(socket)));
  return { close: async () => void server.close() };
}

/**
 * Connects to a loopback port in a network namespace. `enter` is the command prefix, such as `nsenter ...`,
 * that runs a program in that namespace.
 */
export async function dialInNamespace(enter: string[], port: number): Promise<Socket> {
  return asDuplex(await socketIn<Socket>(enter, 'dial', port));
}

export function dialInSandbox(host: Host, holderPid: number, port: number): Promise<Socket> {
  return dialInNamespace(inNetworkOf(host, holderPid), port);
}
