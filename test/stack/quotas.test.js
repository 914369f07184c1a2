import { afterEach, expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { change, shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';

const shop = useServer(startShop);
const stack = useStack(() => ({
  config: {
    targets: shop.targets,
    host: { slots: 3 },
    quotas: {
      tenant: { running: 2, queued: 3, environments: 1 },
      run: { running: 1, queued: 1 },
      tenants: { large: { running: 9, queued: 9 } },
    },
  },
}));
const temporal = useTemporal(stack);
const create = useEnvironments(stack);
const tenant = (name) => stack().clientWith(stack().status.token, name);

/** Reads that the shop leaves open until the test answers them, by operationId. */
const open = new Map();
const ids = [];
async function hold(client, more) {
  const operationId = newId();
  shop.routes[`/hold/${operationId}`] = (_, response) => open.set(operationId, response);
  const observation = await client.submit({
    ...httpAction(`http://bare.test/hold/${operationId}`),
    operationId,
    ...more,
  });
  ids.push([client, operationId]);
  return {
    ...observation,
    started: () => eventually('its start', () => open.has(operationId)),
    end: () => open.get(operationId).end(),
  };
}
async function holdMany(client, count) {
  const held = [];
  while (held.length < count) held.push(await hold(client));
  return held;
}
afterEach(async () => {
  for (const [client, id] of ids.splice(0).reverse()) await client.cancel(id).catch(() => {});
  open.clear();
});

test("past a tenant's quota work queues, in order, and past the queue's depth it is refused at both doors", async () => {
  const { client } = stack();
  const [first, second, third, fourth] = await holdMany(client, 4);
  const late = await stack().ticketed(order('bare', newId()));
  await hold(client);
  await second.started();
  expect([open.size, third]).toMatchObject([
    2,
    { status: 'running', progress: expect.stringContaining('queue') },
  ]);
  const refused = { status: 'rejected', error: { code: 'quota_exceeded' } };
  expect(await stack().http('POST', '/v1/operations', late)).toMatchObject({ status: 429, body: refused });
  expect(await temporal.execute(late)).toMatchObject(refused);
  expect((await tenant('other').submit(shell('true'), '60s')).status).toBe('completed');

  first.end();
  await third.started();
  expect(open.has(fourth.operationId)).toBe(false);
  expect((await client.submit(late)).status).toBe('running');
  ids.push([client, late.operationId]);
});

test('a run has a quota of its own', async () => {
  const inRun = () => hold(stack().client, { runId: 'one-run' });
  const [first, second, third] = [await inRun(), await inRun(), await inRun()];
  await (await hold(stack().client)).started();
  expect([open.has(second.operationId), third.error]).toMatchObject([
    false,
    { code: 'quota_exceeded', message: expect.stringContaining('Run one-run') },
  ]);
  await first.started();
  first.end();
  await second.started();
});

test('on a full host, a free place goes to the tenant that has the fewest', async () => {
  const flood = await holdMany(tenant('large'), 8);
  const modest = await hold(tenant('other'));
  await flood[2].started();
  flood[0].end();
  await modest.started();
  expect(open.size).toBe(4);
});

test('what is cancelled in the queue, or has its ticket revoked there, never starts', async () => {
  const { client } = stack();
  const running = await holdMany(client, 2);
  const [cancelled, revoked] = [
    await stack().ticketed(order('bare', newId())),
    await stack().ticketed(order('bare', newId())),
  ];
  for (const request of [cancelled, revoked]) await client.submit(request);
  expect(await client.cancel(cancelled.operationId)).toMatchObject({ status: 'cancelled', effect: 'none' });
  await client.revokeTicket(revoked.authorizationTicket);
  expect(await client.wait(revoked.operationId)).toMatchObject({
    effect: 'none',
    error: { code: 'ticket_revoked' },
  });
  await running[0].started();
  running[0].end();
  expect((await stack().execute(shell('true'))).status).toBe('completed');
  expect([cancelled, revoked].flatMap(({ operationId }) => shop.of(operationId).sends)).toEqual([]);
});

test('the queue outlives the worker', async () => {
  const running = [await stack().begin('echo go; sleep 60'), await stack().begin('echo go; sleep 60')];
  const queued = await stack().client.submit(order('bare', newId()));
  await stack().crash('worker');
  expect(shop.of(queued.operationId).sends).toEqual([]);
  for (const id of running) await stack().client.cancel(id, '60s');
  expect([
    (await stack().final(queued.operationId)).status,
    shop.of(queued.operationId).sends.length,
  ]).toEqual(['completed', 1]);
});

test('live environments are counted, and a full queue does not hold up a pause', async () => {
  const env = await create();
  expect((await stack().execute(change(undefined, 'create'))).error.code).toBe('quota_exceeded');
  await holdMany(stack().client, 5);
  expect((await env.change('pause')).result.state).toBe('paused');
});
