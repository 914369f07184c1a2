// The tenant that sends the stalling inputs of stalls.js, and the target that they read.

import { on, once, setMaxListeners } from 'node:events';
import { rmSync } from 'node:fs';
import { request } from 'node:http';
import { setTimeout as sleep } from 'node:timers/promises';
import { WritClient } from '../dist/client/client.js';
import { makeCertificates, startSite } from '../test/support/network/sites.js';
import { temporaryFolder } from '../test/support/processes.js';
import { shell } from '../test/support/stack.js';
import * as stalling from '../test/support/stalling-inputs.js';

const SHOP = 'https://shop.test';
const TENANT = 'stalling';
const STALLED_UPLOADS = 100;

const folder = temporaryFolder('stalls');
process.once('exit', () => rmSync(folder, { recursive: true, force: true }));
for (const event of ['SIGTERM', 'disconnect']) process.once(event, () => process.exit());
const tls = makeCertificates(folder, ['shop.test']);
const list = stalling.longList();
const routes = {
  '/list': (_, response) => response.writeHead(200, { 'Content-Type': 'application/json' }).end(list),
};
const site = await startSite({ tls, routes });

const headersOf = ({ token }) => ({ Authorization: `Bearer ${token}`, 'Writ-Tenant': TENANT });

/** An input that ended in another way would have measured something else. */
const executing = (draft, hasEndedRight) => async (gateway) => {
  const observation = await new WritClient({ ...gateway, tenant: TENANT }).submit(draft, '120s');
  if (!hasEndedRight(observation)) throw new Error(JSON.stringify(observation));
};

const tooManyFiles = Buffer.from(JSON.stringify(stalling.manyFiles(500_000)));
async function sendTooManyFiles(gateway) {
  const options = { method: 'POST', headers: headersOf(gateway), body: tooManyFiles };
  const { code } = await (await fetch(`${gateway.url}/v1/tickets`, options)).json();
  if (code !== 'invalid_request') throw new Error(`500,000 files gave ${code}`);
}

async function stallUploads(gateway, signal) {
  const options = { method: 'POST', headers: { ...headersOf(gateway), 'Content-Length': 1e6 }, signal };
  for (let count = 0; count < STALLED_UPLOADS; count++)
    request(`${gateway.url}/v1/artifacts`, options)
      .on('error', () => {})
      .write('x');
  await Promise.race([once(signal, 'abort'), sleep(30_000)]);
}

const environment = { network: { mode: 'allowlist', allow: ['shop'] } };
const inputs = {
  'a glob with six stars': executing(stalling.dashedGlob(), ({ artifacts }) => artifacts.length === 1),
  'a backtracking matches': executing(
    stalling.backtrackingMatch(),
    ({ error }) => error?.code === 'evidence_unavailable',
  ),
  'a patch that does not fit': executing(
    stalling.unfittingPatch(),
    ({ error }) => error?.code === 'patch_rejected',
  ),
  '500,000 workspace files': sendTooManyFiles,
  '500 proxy connections': executing(
    shell(stalling.manyConnections(`${SHOP}/`, 500), { environment }),
    ({ result }) => result?.stdout.text === '500\n',
  ),
  'a wildcard over 200,000 items': executing(
    stalling.wildcardOver(SHOP),
    ({ status }) => status === 'verified',
  ),
  'stalled uploads': stallUploads,
};

async function repeat(send, gateway, signal) {
  while (!signal.aborted) await send(gateway, signal);
}

process.send({
  inputs: Object.keys(inputs),
  targets: { shop: { origin: SHOP, connectTo: site.address, ca: tls.caFile } },
});
let running;
for await (const [{ start, url, token }] of on(process, 'message')) {
  if (start) {
    const stop = new AbortController();
    setMaxListeners(0, stop.signal);
    running = { stop, ended: repeat(inputs[start], { url, token }, stop.signal) };
  } else {
    running.stop.abort();
    await running.ended;
  }
  process.send({});
}
