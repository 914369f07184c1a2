import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { get } from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { API_ADDRESS, API_PORT } from './layout.js';

/** Reads the API from inside the cluster's network namespace. */
export function nodeApi(folder) {
  const ca = readFileSync(join(folder, 'api.crt'));
  const headers = { authorization: `Bearer ${readFileSync(join(folder, 'token'), 'utf8')}` };
  async function open(path) {
    const request = get({ host: API_ADDRESS, port: API_PORT, path, ca, headers }).on('error', () => {});
    const [response] = await once(request, 'response');
    if (response.statusCode === 200) return response;
    response.resume();
    throw new Error(`${path} answered ${response.statusCode}`);
  }
  return {
    get: async (path) => json(await open(path)),
    async watch(path, changed) {
      for (;;) {
        try {
          for await (const _ of await open(`${path}?watch=1`)) changed();
        } catch {
          await sleep(1000);
        }
      }
    },
  };
}
