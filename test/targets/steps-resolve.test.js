import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useStack } from '../support/setups.js';
import { Stack } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, startShop } from '../support/targets/shop.js';
import { booking, callOf, effectsOf, stepNames, trip } from '../support/targets/trip.js';

const shop = useServer(startShop);
const [flight, , car] = trip.steps;
const config = () => ({
  targets: shop.targets,
  capabilities: {
    unsure: { ...trip, steps: [flight, booking('hotel', 'bare', 'keyed'), car] },
    stuck: { ...trip, steps: [flight, { name: 'wait', action: httpAction('http://bare.test/hangs') }] },
  },
  recovery: { answerWithin: '1s' },
});
const stack = useStack(() => ({ config: config() }));

const effects = (id) => effectsOf(shop, id);
const plan = (id, part, mishap) => shop.of(`${id}.${part}`).plan.push(mishap);
const orderOf = (id, part) => shop.of(`${id}.${part}`).orders[0];
const asSeen = (id, part) => ({ result: { body: orderOf(id, part) } });

test('a resolution that is sent again settles only its own step, whatever the call has come to since', async () => {
  const id = newId();
  plan(id, 'hotel', mishaps.dropAnswer);
  plan(id, 'car', mishaps.dropRequest);
  await stack().execute(callOf('unsure', id));
  const ruling = { effect: 'applied', reason: 'seen', ...asSeen(id, 'hotel') };
  const headers = { 'Idempotency-Key': newId() };
  for (const _ of [1, 2]) {
    const { body } = await stack().http('POST', `/v1/operations/${id}/resolve`, ruling, { headers });
    expect(body.steps.map(({ status }) => status)).toEqual(['verified', 'verified', 'unknown']);
  }
  const ended = await stack().client.resolve(id, { effect: 'none', reason: 'no car' });
  expect(await stack().client.resolve(id, ruling)).toEqual(ended);
  expect(effects(id)).toEqual(['flight', 'hotel', 'hotel.undo', 'flight.undo']);
});

test('a restored call keeps its steps through retention, sends nothing more, and ends as a person states', async () => {
  const id = newId();
  plan(id, 'hotel', mishaps.dropAnswer);
  await stack().execute(callOf('unsure', id));
  const folder = join(stack().folder, 'backup');
  expect((await stack().cli(['backup', folder])).code).toBe(0);
  const hotelSeen = { effect: 'applied', reason: 'seen', ...asSeen(id, 'hotel') };
  expect((await stack().client.resolve(id, hotelSeen)).status).toBe('verified');

  const copy = new Stack();
  try {
    expect((await copy.cli(['restore', folder])).stdout).toContain(id);
    copy.configure({ ...config(), sweep: { retention: '1s', every: '1h' } });
    await copy.up();
    await copy.client.sweep();
    const held = await copy.client.resolve(id, hotelSeen);
    expect([held.status, held.steps[0].result.body]).toEqual(['unknown', orderOf(id, 'flight')]);
    expect(held.error.message).toContain('restored from a backup');
    expect(await copy.client.resolve(id, { effect: 'applied', reason: 'seen' })).toMatchObject({
      status: 'completed',
      effectBasis: 'stated',
    });
    expect(effects(id)).toEqual(stepNames);

    const undo = (await copy.http('POST', `/v1/operations/${id}/compensate?wait=60s`)).body;
    expect([undo.effect, undo.warnings]).toEqual(['partial', [expect.stringContaining('step car stays')]]);
    expect(effects(id)).toEqual([...stepNames, 'hotel.undo', 'flight.undo']);
    expect((await copy.http('GET', `/v1/operations/${id}`)).body.undoneBy).toBeUndefined();
  } finally {
    await copy.stop();
  }
});

test('a purge cancels a running call, and lets its undos finish', async () => {
  const id = newId();
  // Longer than a cancelled write waits for its answer.
  plan(id, 'flight.undo', mishaps.delayed(4000));
  const isWaiting = new Promise((resolve) => {
    shop.routes['/hangs'] = resolve;
  });
  await stack().clientWith(stack().status.token, 'leaving').submit(callOf('stuck', id));
  await isWaiting;
  const { code, stderr } = await stack().cli(['purge', '--tenant', 'leaving', '--yes']);
  expect(code, stderr).toBe(0);
  expect(effects(id)).toEqual(['flight', 'flight.undo']);
});
