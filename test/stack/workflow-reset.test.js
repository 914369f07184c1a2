import { join } from 'node:path';
import { bundleWorkflowCode, DefaultLogger, NativeConnection, Worker } from '@temporalio/worker';
import Database from 'libsql';
import { expect, onTestFinished, test } from 'vitest';
import { startTemporal } from '../support/cluster.js';
import { allowing } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { useServer } from '../support/targets/index.js';
import { startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';

const server = useServer(startTemporal);
const shop = useServer(startShop);
const stack = useStack(() => ({ config: { temporal: server.settings, targets: shop.targets } }));
const temporal = useTemporal(() => ({ status: { temporal: server.settings } }));

const orderAndWait = (operationId) =>
  allowing(
    ['bare'],
    `curl -sf -o /dev/null -d '{"ref":"${operationId}"}' http://bare.test/orders; echo ordered
     until curl -sf -m 5 -o /dev/null http://bare.test/done; do sleep 0.2; done`,
    { operationId },
  );

test('an upgrade resets only the workflows that cannot replay, and their parents get the Observation', async () => {
  const { address, namespace } = server.settings;
  const connection = await NativeConnection.connect({ address });
  onTestFinished(() => connection.close());
  const workflowBundle = await bundleWorkflowCode({
    workflowsPath: join(import.meta.dirname, 'other-version-workflows.js'),
    logger: new DefaultLogger('WARN'),
  });
  const workerOn = (taskQueue, activities) =>
    Worker.create({ connection, namespace, workflowBundle, taskQueue, activities });
  const { workflow } = temporal.client();
  const childOf = (operationId) => workflow.getHandle(`child-${operationId}`);
  const runIdOf = async (operationId) => (await childOf(operationId).describe()).runId;

  await (await workerOn('runtime')).runUntil(async () => {
    const parents = [];
    const firstRuns = {};
    for (const id of ['outdated', 'current']) {
      const args = [await stack().ticketed(orderAndWait(id))];
      parents.push(await workflow.start('parent', { workflowId: id, taskQueue: 'runtime', args }));
      await eventually('the command to run as a regular activity', async () => {
        if (shop.of(id).orders.length === 0) return false;
        const { chunks } = await stack().client.output(id, { stdout: 0, stderr: 0 }, '1s');
        const { pendingActivities } = (await childOf(id).describe()).raw;
        return chunks.length > 0 && pendingActivities[0]?.activityType.name === 'execute';
      });
      firstRuns[id] = await runIdOf(id);
    }
    const [{ id: host }] = await stack().client.admin.listHosts();
    await stack().cli(['down']);

    const otherVersion = await workerOn('writ', {
      locate: async () => ({ host }),
      reportHostAway: async () => {},
    });
    await otherVersion.runUntil(async () => {
      await childOf('outdated').signal('diverge');
      await eventually('the timer', async () =>
        (await childOf('outdated').fetchHistory()).events.some((event) => event.timerStartedEventAttributes),
      );
    });
    const ledger = new Database(join(stack().home, 'ledger.db'));
    ledger.exec("update settings set value = 'another version' where name like 'workflows of %'");
    ledger.close();

    await stack().up();
    shop.routes['/done'] = (_request, response) => response.end();
    for (const parent of parents) {
      expect(await parent.result()).toMatchObject({
        status: 'completed',
        result: { stdout: { text: 'ordered\n' } },
      });
      expect(shop.of(parent.workflowId).sends).toHaveLength(1);
    }
    expect(await runIdOf('outdated')).not.toBe(firstRuns.outdated);
    expect(await runIdOf('current')).toBe(firstRuns.current);
  });
});
