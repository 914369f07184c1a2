import { dirname, join } from 'node:path';
import { reservePort } from '../ports.js';
import { eventually, findServer, run, serverObstacle, startServer } from '../processes.js';

export const redisObstacle = () => serverObstacle('redis-server', 'redis-server');

/** The folder that has `redis-cli`. A sandbox needs the libraries beside it too. */
export const redisBin = () => dirname(findServer('redis-server', 'redis-server'));

/** A real Redis that keeps nothing on disk. `ask` runs a command from the host. */
export async function startRedis(folder) {
  const port = String(await reservePort());
  const server = startServer(
    [join(redisBin(), 'redis-server'), '--bind', '127.0.0.1', '--port', port, '--save', '', '--dir', folder],
    join(folder, `redis-${port}.log`),
  );
  const ask = async (...words) =>
    (await run([join(redisBin(), 'redis-cli'), '-p', port, ...words])).stdout.trim();
  await eventually('Redis', async () => (await ask('ping')) === 'PONG');
  return { address: `127.0.0.1:${port}`, ask, stop: () => server.stop('SIGKILL') };
}
