import { randomUUID } from 'node:crypto';
import { afterAll, beforeAll } from 'vitest';

export const newId = () => `op-${randomUUID()}`;

/** Starts a server for the enclosing suite. The object that it gives is filled in once the server runs. */
export function useServer(start) {
  const server = {};
  beforeAll(async () => {
    Object.assign(server, await start());
  });
  afterAll(() => server.stop?.());
  return server;
}
