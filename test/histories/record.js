// Records a history of each path that a workflow can take. Run this after a deliberate change to a workflow.
// usage: npm run histories

import { writeFileSync } from 'node:fs';
import { Client, Connection } from '@temporalio/client';
import { historyToJSON } from '@temporalio/common/lib/proto-utils';
import { terminate } from '../crash/support/disturbances.js';
import { eventually } from '../support/processes.js';
import { Stack, shell, succeeds, workspace } from '../support/stack.js';
import { lookupAt, mishaps, order, startShop } from '../support/targets/shop.js';
import { callOf, trip } from '../support/targets/trip.js';

const shop = await startShop();
const stack = await Stack.start({
  config: {
    targets: shop.targets,
    capabilities: { trip },
    sweep: { every: '365d' },
    recovery: { answerWithin: '1s' },
  },
});
const connection = await Connection.connect({ address: stack.status.temporal.address });
const client = new Client({ connection });

/** These name the machine, and play no part in a replay. */
const withoutMachine = (key, value) =>
  ['identity', 'stackTrace', 'normalName'].includes(key)
    ? undefined
    : key === 'name'
      ? value.replace(/^\d+@.*/, 'sticky')
      : value;

async function save(name, workflowId, { isOpen = false } = {}) {
  const handle = client.workflow.getHandle(workflowId);
  if (!isOpen) await handle.result();
  const file = new URL(`./${name}.json`, import.meta.url);
  const { events } = JSON.parse(historyToJSON(await handle.fetchHistory()), withoutMachine);
  writeFileSync(file, JSON.stringify({ workflowId, events }));
}

const placementOf = async (id) => (await stack.client.record(id)).placement;

async function lose(name, id, plan, more) {
  shop.of(id).plan.push(...plan);
  await stack.execute(order(name, id, more));
  return placementOf(id);
}

try {
  await stack.execute(
    shell('cat a > b; echo done', {
      operationId: 'whole',
      ...workspace({ a: 'x' }),
      artifacts: ['b'],
      expectedEvidence: [succeeds('test -f b')],
    }),
  );
  await save('execution-verified', (await placementOf('whole')).workflowId);
  await stack.execute(shell('true', { operationId: 'brief' }));
  await save('execution-all-local', (await placementOf('brief')).workflowId);
  await client.workflow.start('execution', { workflowId: 'rejected', taskQueue: 'writ', args: [{}] });
  await save('execution-rejected', 'rejected');

  await stack.begin('echo go; sleep 60', { operationId: 'cancelled' });
  await save('execution-running', (await placementOf('cancelled')).workflowId, { isOpen: true });
  await stack.client.cancel('cancelled');
  await save('execution-cancelled', (await placementOf('cancelled')).workflowId);

  const resent = await lose('keyed', 'resent', [mishaps.dropAnswer, mishaps.dropAnswer]);
  await save('execution-in-doubt', resent.workflowId);
  await save('reconciliation-resent', resent.reconciliationId);

  const { reconciliationId: ruled } = await lose('bare', 'ruled', [mishaps.dropAnswer]);
  await stack.client.reconcile('ruled');
  await save('reconciliation-waiting', ruled, { isOpen: true });
  await client.workflow
    .getHandle(ruled)
    .executeUpdate('resolve', { args: [{ effect: 'applied', reason: 'seen' }] });
  await save('reconciliation-resolved', ruled);

  shop.of('stopped').onLookup = mishaps.answers(503);
  const { reconciliationId: stopped } = await lose('settled', 'stopped', [mishaps.dropRequest], {
    recovery: { lookup: lookupAt('settled') },
  });
  await client.workflow.getHandle(stopped).cancel();
  await eventually('the cancel', async () => (await stack.client.record('stopped')).cancelRequestedAt);
  shop.of('stopped').onLookup = undefined;
  await save('reconciliation-cancelled', stopped);

  shop.of('trip.car').plan.push(mishaps.dropRequest);
  await stack.execute(callOf('trip', 'trip'));
  await save('execution-of-steps', (await placementOf('trip')).workflowId);
  const { workflowId: step } = await placementOf('trip.flight');
  const { workflowId: saga } = (await client.workflow.getHandle(step).describe()).parentExecution;
  await save('saga-waiting', saga, { isOpen: true });
  await stack.client.cancel('trip');
  await stack.client.resolve('trip', { effect: 'none', reason: 'seen' });
  await save('saga-undone', saga);

  await stack.begin('echo go; sleep 1', { operationId: 'orphan' });
  const orphan = await placementOf('orphan');
  await terminate(client, orphan.workflowId);
  await client.workflow.start('sweep', {
    workflowId: 'sweep-saved',
    taskQueue: 'writ',
    args: [{ isThorough: true }],
  });
  await save('sweep', 'sweep-saved');
  await save('reconciliation-orphan', `local/orphan/reconciliation/${orphan.sandboxId}`);

  const [{ id: host }] = await stack.client.admin.listHosts();
  await stack.client.admin.changeHost(host, 'drain');
  for (const operationId of ['queued', 'withdrawn'])
    await stack.client.submit(shell('true', { operationId }));
  await stack.client.cancel('withdrawn');
  await save('execution-cancelled-in-queue', (await placementOf('withdrawn')).workflowId);
  await save('execution-queued', (await placementOf('queued')).workflowId, { isOpen: true });
  await stack.client.admin.changeHost(host, 'resume');
  await save('execution-placed', (await placementOf('queued')).workflowId);

  await stack.execute({
    operationId: 'lasting',
    actionType: 'environment',
    actionPayload: { op: 'create' },
    environment: { idleSeconds: 2 },
  });
  const timer = `local/lasting/environment/${(await placementOf('lasting')).sandboxId}`;
  await save('environment-waiting', timer, { isOpen: true });
  await save('environment-reclaimed', timer);
} finally {
  await connection.close();
  await stack.stop().finally(shop.stop);
}
