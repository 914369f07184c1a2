// A client gives up on a write while the answer is on its way through Writ.

import { rmSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { makeCertificates, startSite } from '../support/network/sites.js';
import { eventually, processesWith, temporaryFolder, uniqueSeconds } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';

/** Past the time in which a client that leaves is taken to have wanted only the status. */
const AFTER_STATUS_MS = 400;

const sites = useServer(async () => {
  const folder = temporaryFolder('crossed');
  const tls = makeCertificates(folder, ['secure.test']);
  const [http, https] = [await startSite(), await startSite({ tls })];
  return {
    http,
    https,
    targets: {
      http: { origin: 'http://plain.test', connectTo: http.address },
      https: { origin: 'https://secure.test', connectTo: https.address, ca: tls.caFile },
    },
    async stop() {
      await Promise.all([http.stop(), https.stop()]);
      rmSync(folder, { recursive: true });
    },
  };
});

/** What the target sends in time, and what it sends as the client gives up. */
const answers = {
  'the whole answer': [undefined, (response) => response.end('{}')],
  'the start of a stream': [
    undefined,
    (response) => response.writeHead(200, { 'Content-Type': 'text/event-stream' }).end('data: 1\n\n'),
  ],
  'the end of the body': [
    (response) => response.writeHead(200, { 'Content-Length': 2 }).write('{'),
    (response) => response.end('}'),
  ],
  'the last, empty chunk': [(response) => response.write('{}'), (response) => response.end()],
};
const cases = ['http', 'https'].flatMap((scheme) => Object.keys(answers).map((part) => [part, scheme]));

onEveryProvider(
  (stack) => {
    test.each(cases)(
      'a write is not repeated when its client leaves just before %s, over %s',
      async (part, scheme) => {
        const [sendEarly, sendLate] = answers[part];
        const path = `/${newId()}`;
        const responses = [];
        sites[scheme].routes[path] = (request, response) => {
          request.resume();
          if (responses.push(response) > 1) response.end('{}');
        };
        const seconds = uniqueSeconds();
        const write = `curl -sfN -d x ${sites.targets[scheme].origin}${path}`;
        const operationId = await stack().begin(
          `echo begun; limit=${seconds}; ${write} -m $limit || ${write}`,
          {
            environment: { network: { mode: 'allowlist', allow: [scheme] } },
          },
        );
        const response = await eventually('the write', () => responses[0]);
        if (sendEarly) {
          sendEarly(response);
          const output = () =>
            stack().client.output(operationId, { stdout: 'begun\n'.length, stderr: 0 }, '1s');
          await eventually('curl to print the early part', async () => (await output()).chunks.length);
          await sleep(AFTER_STATUS_MS);
        }
        const curls = () => processesWith(`-m\0${seconds}`);
        const [curl] = curls();

        // The worker wakes to the answer first, and to the client's close after it.
        const { worker } = stack().status.pids;
        process.kill(worker, 'SIGSTOP');
        try {
          sendLate(response);
          await sleep(20);
          process.kill(curl, 'SIGKILL');
          await eventually('the end of curl', () => curls().length === 0);
          await sleep(20);
        } finally {
          process.kill(worker, 'SIGCONT');
        }
        const { status, writesInDoubt } = await stack().client.wait(operationId);
        expect([status, writesInDoubt?.length, responses.length]).toEqual(['unknown', 1, 1]);
      },
    );
  },
  () => ({ config: { targets: sites.targets } }),
  ['bubblewrap', 'docker'],
);
