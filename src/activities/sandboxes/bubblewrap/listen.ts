import { spawn } from 'node:child_process';
import { once } from 'node:events';
import type { Server } from 'node:net';
import type { Readable } from 'node:stream';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import type { Accept, Listener } from '../provider.js';
import type { Host } from './host.js';
import { UTILITIES } from './toolchains.js';

const LISTEN_MAIN = fileURLToPath(new URL('./listen-main.cjs', import.meta.url));

/** A socket stays in the network where it was made, so the worker accepts on it with no relay between. */
export async function listenInPod(
  host: Host,
  holderPid: number,
  port: number,
  accept: Accept,
): Promise<Listener> {
  const enter = [
    '--target',
    String(holderPid),
    '--net',
    ...(host.owner === undefined ? ['--user', '--preserve-credentials'] : []),
  ];
  const helper = spawn('nsenter', [...enter, process.execPath, LISTEN_MAIN, String(port)], {
    env: { PATH: UTILITIES },
    stdio: ['ignore', 'ignore', 'pipe', 'ipc'],
  });
  const complaint = text(helper.stderr as Readable).catch(() => '');
  const [, server] = await Promise.race([once(helper, 'message'), once(helper, 'close').then(() => [])]);
  if (!server) throw new Error(/^\w*Error: (.*)/m.exec(await complaint)?.[1] ?? (await complaint));
  (server as Server)
    // A failed accept, as when descriptors run out, loses only that connection.
    .on('error', () => {})
    .on('connection', (socket) => accept(Object.assign(socket.setNoDelay(), { allowHalfOpen: true })));
  return { close: async () => void server.close() };
}
