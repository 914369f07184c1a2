import { spawn } from 'node:child_process';
import type { Socket as UdpSocket } from 'node:dgram';
import { once } from 'node:events';
import { createRequire } from 'node:module';
import type { Server, Socket } from 'node:net';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import type Koffi from 'koffi';
import { isPeerConnected, type Poll } from '../../guest/network/peer.js';
import { joinArgv } from '../argv.js';
import type { Accept, ClientConnection, Listener } from '../connections.js';
import { connectionRefused } from '../errors.js';
import { UTILITIES } from '../host-paths.js';
import { inNetworkOf } from './holder.js';
import type { Host } from './host.js';

const SOCKET_MAIN = fileURLToPath(new URL('./socket-main.cjs', import.meta.url));

/** Such as `tcp:127.0.0.1:8000`. */
export type SocketAddress = `${'tcp' | 'udp'}:${string}:${number}`;

const asDuplex = (socket: Socket): Socket => Object.assign(socket.setNoDelay(), { allowHalfOpen: true });

let poll: Poll | undefined;

/** Prepares a connection that the worker has accepted in a sandbox's network. */
export function asClientConnection(socket: Socket): Socket & ClientConnection {
  async function isClientConnected(): Promise<boolean> {
    // Loaded at first use, since koffi takes 6 MB.
    poll ??= (createRequire(import.meta.url)('koffi') as typeof Koffi)
      .load(null)
      .func('int poll(void *, ulong, int)');
    return isPeerConnected(socket, poll);
  }
  return Object.assign(asDuplex(socket), { isClientConnected });
}

/**
 * Has a helper process open sockets in another network namespace. A socket stays in the namespace where it was
 * created, so the worker can then use it without a relay. `receive` gets each socket as soon as it arrives.
 */
async function openSockets<Argument extends string, Kind>(
  enter: string[],
  mode: 'bind' | 'dial',
  wanted: Argument[],
  receive: (argument: Argument, socket: Kind) => void,
): Promise<void> {
  const [program, ...args] = joinArgv(enter, [process.execPath, SOCKET_MAIN, mode], wanted);
  const helper = spawn(program, args, {
    env: { PATH: UTILITIES },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const stderr = text(helper.stderr as Readable).catch(() => '');
  let missing = wanted.length;
  const hasAll = new Promise<[0]>((resolve) => {
    helper.on('message', (argument, socket) => {
      receive(argument as Argument, socket as Kind);
      if (--missing === 0) resolve([0]);
    });
  });
  const [exitCode] = await Promise.race([hasAll, once(helper, 'close')]);
  if (exitCode !== 0) throw new Error(/^\w*Error: (.*)/m.exec(await stderr)?.[1] ?? (await stderr));
}

/** Binds TCP servers and UDP sockets in a sandbox's network. An address that is in use is left out. */
export function bindInSandbox(
  host: Host,
  holderPid: number,
  addresses: SocketAddress[],
  receive: (address: SocketAddress, socket: Server | UdpSocket) => void,
): Promise<void> {
  return openSockets<SocketAddress, Server | UdpSocket>(
    inNetworkOf(host, holderPid),
    'bind',
    addresses,
    // A failed accept, as when descriptors run out, loses only that connection.
    (address, socket) =>
      receive(
        address,
        socket.on('error', () => {}),
      ),
  );
}

export const portInUse = (port: number): Error =>
  Object.assign(new Error(`A process in the sandbox is using port ${port}`), { code: 'EADDRINUSE' });

export async function listenInSandbox(
  host: Host,
  holderPid: number,
  port: number,
  accept: Accept,
): Promise<Listener> {
  let listener: Listener | undefined;
  await bindInSandbox(host, holderPid, [`tcp:127.0.0.1:${port}`], (_, server) => {
    server.on('connection', (socket) => accept(asClientConnection(socket)));
    listener = { close: async () => void server.close() };
  });
  if (!listener) throw portInUse(port);
  return listener;
}

/**
 * Connects to a loopback port in a network namespace. `enter` is the command prefix, such as `nsenter ...`,
 * that runs a program in that namespace.
 */
export function dialInNamespace(enter: string[], port: number): Promise<Socket> {
  return new Promise((resolve, reject) => {
    openSockets(enter, 'dial', [String(port)], (_, socket: Socket) => resolve(asDuplex(socket))).then(
      () => reject(connectionRefused(port)),
      (error) => reject(error.message.startsWith('connect ') ? connectionRefused(port) : error),
    );
  });
}

export function dialInSandbox(host: Host, holderPid: number, port: number): Promise<Socket> {
  return dialInNamespace(inNetworkOf(host, holderPid), port);
}
