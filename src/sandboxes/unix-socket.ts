import { once } from 'node:events';
import { closeSync, openSync, rmSync } from 'node:fs';
import { createServer, type Server } from 'node:net';

/** Listens for one connection on the Unix socket `name` in `folder`, for as long as `work` runs. */
export async function whileListening<T>(
  folder: string,
  name: string,
  work: (server: Server) => Promise<T>,
): Promise<T> {
  const descriptor = openSync(folder, 'r');
  // A socket's path is limited to about 100 bytes, which the folder's own path may exceed.
  const path = `/proc/self/fd/${descriptor}/${name}`;
  const server = Object.assign(createServer(), { maxConnections: 1 });
  try {
    // A worker that was killed may have left its socket.
    rmSync(path, { force: true });
    await once(server.listen(path), 'listening');
    return await work(server);
  } finally {
    server.close();
    closeSync(descriptor);
  }
}
