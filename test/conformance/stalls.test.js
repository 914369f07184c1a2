import { setTimeout as sleep } from 'node:timers/promises';
import { expect, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { onEveryProvider } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, startShop } from '../support/targets/shop.js';

/** Longer than curl's limit and its pause together, so that its retry is waiting when the worker wakes. */
const STALL_MS = 3500;

const shop = useServer(startShop);
const environment = { network: { mode: 'allowlist', allow: ['keyed'] } };
const answers = {
  'of a declared length': ({ apply, response }) => response.end(JSON.stringify(apply())),
  'that is chunked': mishaps.none,
  'that is empty': ({ apply, response }) => apply() && response.writeHead(204).end(),
};

onEveryProvider(
  (stack) => {
    test('a write is not repeated when curl gives up on an answer that waits in a stalled worker', async () => {
      const { worker } = (await stack().refresh()).pids;
      let release;
      const stalled = new Promise((resolve) => {
        release = resolve;
      });
      const cases = Object.values(answers).flatMap((answer) =>
        ['', '-H "Connection: close"'].map((flags) => ({ ref: newId(), answer, flags })),
      );
      const script = cases.map(({ ref, answer, flags }) => {
        shop.of(ref).plan.push((send) => stalled.then(() => answer(send)));
        const order = `curl -sf ${flags} http://keyed.test/orders -d '{"ref":"${ref}"}'`;
        // The retry has a long timeout. If it timed out just as its answer arrived, the next try would be a new write.
        return `${order} -m 2 || { sleep 1; ${order} -m 30 --retry 5 --retry-all-errors; } &`;
      });
      const operationId = await stack().begin(['echo begun', ...script, 'wait'].join('\n'), { environment });
      await eventually('every write', () => cases.every(({ ref }) => shop.of(ref).sends.length > 0));
      process.kill(worker, 'SIGSTOP');
      try {
        release();
        await sleep(STALL_MS);
      } finally {
        process.kill(worker, 'SIGCONT');
      }
      const { status } = await stack().client.wait(operationId);
      const orders = cases.map(({ ref }) => shop.of(ref).orders.length);
      expect([status, orders]).toEqual(['completed', cases.map(() => 1)]);
    });
  },
  () => ({ config: { targets: shop.targets } }),
);
