import { join } from 'node:path';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { ticketActivities, Writ } from '../../dist/client/index.js';
import { eventually, mustRun, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: targetsAt(shop), recovery: { answerWithin: '1s' } } }));
const temporal = useTemporal(stack);

let stopWorker;
beforeAll(async () => {
  Runtime.install({ logger: new DefaultLogger('ERROR'), shutdownSignals: [] });
  const connection = await NativeConnection.connect({ address: stack().status.temporal.address });
  const workflowsPath = join(ROOT, 'test/fit/runtime-workflows.js');
  const worker = await Worker.create({
    connection,
    taskQueue: 'runtime',
    workflowsPath,
    activities: ticketActivities(new Writ({ ...stack().status, identity: { subject: 'runtime' } })),
  });
  const running = worker.run();
  stopWorker = async () => {
    worker.shutdown();
    await running;
    await connection.close();
  };
});
afterAll(() => stopWorker?.());

const start = (name, args, more) =>
  temporal.client().workflow.start(name, { workflowId: newId(), taskQueue: 'runtime', args, ...more });
const unnamed = ({ operationId, ...request }) => request;

test('a workflow that is retried has its effect once, and another workflow has its own', async () => {
  const ref = newId();
  const retried = await start('failingAtFirst', [unnamed(order('bare', ref))], {
    retry: { initialInterval: 10 },
  });
  expect([(await retried.result()).operationId, shop.of(ref).sends.length]).toEqual([
    `${retried.firstExecutionRunId}/step`,
    1,
  ]);
  await (await start('once', [unnamed(order('bare', ref))])).result();
  expect(shop.of(ref).sends).toHaveLength(2);
});

test("a step's workflow id fits in 255 bytes, however long its operationId", async () => {
  const operationId = 'é'.repeat(200);
  const parent = await start('once', [shell('true', { operationId })]);
  expect(await parent.result()).toMatchObject({ operationId, status: 'completed' });
  const { workflowId } = (await stack().client.record(operationId)).placement;
  expect(Buffer.byteLength(workflowId)).toBeLessThanOrEqual(255);
});

test.each(['cancel', 'terminate'])("the parent's %s stops the command", async (how) => {
  const seconds = uniqueSeconds();
  const parent = await start('once', [shell(`sleep ${seconds}`)]);
  await eventually('the command', () => processesWith(seconds).length);
  await parent[how]();
  const { status } =
    how === 'cancel' ? await parent.result() : await stack().final(`${parent.firstExecutionRunId}/step`);
  expect([status, processesWith(seconds)]).toEqual(['cancelled', []]);
});

test.each([
  ['approve', 'completed', 1],
  ['deny', 'rejected', 0],
])('a step waits until a person says %s', async (decision, status, sends) => {
  const id = newId();
  const parent = await start('once', [order('bank', id)]);
  const { approvalId } = await eventually(
    'the question',
    async () => (await stack().client.approvals.list())[0],
  );
  await stack().client.approvals[decision](approvalId);
  expect([(await parent.result()).status, shop.of(id).sends.length]).toEqual([status, sends]);
});

test("a cancel withdraws the question of a step, which was asked as the worker's own subject", async () => {
  const parent = await start('once', [order('bank', newId())]);
  const { approvalId, identity } = await eventually(
    'the question',
    async () => (await stack().client.approvals.list())[0],
  );
  await parent.cancel();
  await expect(parent.result()).rejects.toThrow();
  expect([identity.subject, (await stack().client.approvals.get(approvalId)).state]).toEqual([
    'runtime',
    'withdrawn',
  ]);
});

test('a malformed request is a rejection, and a step with no name fails the workflow', async () => {
  expect((await (await start('once', [shell(5)])).result()).error.code).toBe('invalid_request');
  await expect((await start('once', [shell('true'), {}])).result()).rejects.toMatchObject({
    cause: { type: 'invalid_request' },
  });
});

test('the example runs', async () => {
  const env = { ...stack().env, TEMPORAL_ADDRESS: stack().status.temporal.address };
  expect(await mustRun([process.execPath, join(ROOT, 'examples/temporal/main.js')], { env })).toContain(
    'completed: built',
  );
});

test('an operation has a summary in Temporal, and is found by tenant, run, action, risk and status', async () => {
  const [acme, lost] = [stack().clientWith(stack().status.token, 'acme'), newId()];
  await acme.submit(shell('false', { operationId: '[a](b)', runId: 'run-17' }), '60s');
  shop.of(lost).plan.push(mishaps.dropAnswer);
  await acme.submit(order('bare', lost), '60s');
  const find = (query) =>
    eventually(query, async () => {
      const found = [];
      for await (const one of temporal.client().workflow.list({ query: `WritTenant = 'acme' AND ${query}` }))
        found.push(one);
      return found.length === 1 && found[0];
    });
  const { workflowId } = await find(
    `WritRun = 'run-17' AND WritAction = 'shell' AND WritRisk = 'low' AND WritStatus = 'failed'`,
  );
  const staticSummary = await (
    await temporal.client().workflow.getHandle(workflowId).describe()
  ).staticSummary();
  expect(staticSummary).toBe('Runs the program `false` in a sandbox (operation `[a](b)`)');
  await find(`WritStatus = 'unknown' AND ExecutionStatus = 'Running'`);
  await acme.resolve(lost, { effect: 'applied', reason: 'seen' });
  await find(`WritRisk = 'medium' AND WritStatus = 'completed' AND WorkflowType = 'reconciliation'`);
});
