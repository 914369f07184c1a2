import { describe, expect, test } from 'vitest';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import {
  httpAction,
  isPaidAt,
  lookupAt,
  mishaps,
  order,
  SETTLE_MS,
  startShop,
} from '../support/targets/shop.js';

const shop = useServer(startShop);
const stack = useStack(() => ({
  config: {
    targets: {
      ...shop.targets,
      picky: shop.target('picky', {
        success: { '$.status': 201, '$.body.state': 'paid' },
        idempotency: shop.targets.keyed.idempotency,
      }),
    },
    recovery: { answerWithin: '2s' },
  },
}));

function place(target, plan, more) {
  const id = newId();
  shop.of(id).plan.push(...plan);
  return stack().execute(order(target, id, more));
}
const looking = (target) => ({ recovery: { lookup: lookupAt(target) } });
const countsOf = ({ operationId }) => ({
  sends: shop.of(operationId).sends.length,
  effects: shop.of(operationId).orders.length,
});
const resolve = ({ operationId }, effect, more) =>
  stack().client.resolve(operationId, { effect, reason: 'seen', ...more }, '30s');
const compensation = httpAction('http://bare.test/orders/{{$.body.id}}', { method: 'DELETE' });

test('an effect is observed only where it was read back, or where no write was sent', async () => {
  shop.routes['/login'] = (_, response) => response.end('Please log in');
  const bases = {
    verified: await place('bare', [], { expectedEvidence: [isPaidAt('bare')] }),
    read: await stack().execute(httpAction('http://bare.test/orders/0')),
    unsent: await place('bare', [], {
      preconditions: [{ probe: httpAction('http://bare.test/orders/0'), expect: { '$.status': 200 } }],
    }),
    created: await place('bare', []),
    notOk: await place('bare', [mishaps.answersWith(200, { ok: false })]),
    accepted: await place('bare', [mishaps.answers(202)]),
    redirected: await place('bare', [mishaps.answers(302, { Location: '/login' })]),
    unproven: await place('bare', [mishaps.answersWith(200, { id: 0 })], {
      expectedEvidence: [isPaidAt('bare')],
    }),
    command: await stack().execute(shell('true')),
  };
  const observed = Object.keys(bases).filter((name) => bases[name].effectBasis === 'observed');
  const reported = Object.keys(bases).filter((name) => bases[name].effectBasis === 'reported');
  expect([observed, reported.length]).toEqual([['verified', 'read', 'unsent'], 6]);
  await expect(resolve(bases.verified, 'none')).rejects.toMatchObject({ code: 'not_resolvable' });
});

describe('a write that the target refuses', () => {
  test('is found by the lookup, if the target wrote all the same', async () => {
    const observation = await place('bare', [mishaps.answersAfter(422)], {
      ...looking('bare'),
      expectedEvidence: [isPaidAt('bare')],
    });
    expect(observation).toMatchObject({ status: 'verified', effect: 'applied', effectBasis: 'observed' });
    expect(countsOf(observation)).toEqual({ sends: 1, effects: 1 });
  });

  test('is not tried again after a 429 that the lookup contradicts', async () => {
    const observation = await place(
      'bare',
      [mishaps.answersAfter(429, {}, { 'Retry-After': '0' })],
      looking('bare'),
    );
    expect([observation.effect, countsOf(observation)]).toEqual(['applied', { sends: 1, effects: 1 }]);
  });

  test('is waited for as long as it may still land', async () => {
    const late = (send) => setTimeout(send.apply, SETTLE_MS / 2) && mishaps.answers(422)(send);
    expect((await place('settled', [late], looking('settled'))).effect).toBe('applied');
  });

  test('had no effect, as a fact, once the lookup shows none', async () => {
    const observation = await place('bare', [mishaps.answers(422)], looking('bare'));
    expect(observation).toMatchObject({ status: 'failed', effect: 'none', effectBasis: 'observed' });
    expect(countsOf(observation)).toEqual({ sends: 1, effects: 0 });
  });

  test('is only reported without a lookup, and a person can correct it and then undo it', async () => {
    const observation = await place('bare', [mishaps.answersAfter(422)], { recovery: { compensation } });
    const { operationId } = observation;
    expect(observation).toMatchObject({
      effect: 'none',
      effectBasis: 'reported',
      summary: expect.stringContaining('the target refused'),
    });
    expect(JSON.stringify(observation)).not.toContain('Nothing was changed');
    const result = { body: shop.of(operationId).orders[0] };
    const corrected = await resolve(observation, 'applied', { result });
    expect(corrected).toMatchObject({
      status: 'completed',
      effect: 'applied',
      effectBasis: 'stated',
      recovery: { resolution: { by: 'person' } },
    });
    expect([corrected.error, await resolve(observation, 'applied', { result })]).toEqual([
      undefined,
      corrected,
    ]);
    await expect(resolve(observation, 'none')).rejects.toMatchObject({ code: 'not_resolvable' });
    const events = [];
    for await (const { entry } of stack().client.admin.auditLines(operationId)) events.push(entry);
    expect(events.at(-1)).toMatchObject({
      event: 'operation.resolved',
      details: { effect: 'applied', was: 'none' },
    });
    await stack().cli(['compensate', operationId]);
    expect(shop.of(operationId).deletes).toHaveLength(1);
  });
});

describe("a 2xx that fails the target's success", () => {
  const notOk = { ok: false };

  test.each([
    ['applied', mishaps.answersAfter(200, notOk), 1],
    ['none', mishaps.answersWith(200, notOk), 0],
  ])('is %s by the lookup, and is not sent again', async (effect, mishap, effects) => {
    const { operationId } = await place('picky', [mishap], looking('picky'));
    expect(await stack().final(operationId)).toMatchObject({ effect, effectBasis: 'observed' });
    expect(countsOf({ operationId })).toEqual({ sends: 1, effects });
  });

  test.each([
    ['a body that says so', mishaps.answersWith(200, notOk), {}],
    ['a login page', mishaps.answers(302, { Location: '/login' }), {}],
    ['a 202, which may land after any lookup', mishaps.answers(202), looking('picky')],
  ])('stays unknown for %s', async (_, mishap, more) => {
    shop.routes['/login'] = (_request, response) => response.end('Please log in');
    const observation = await place('picky', [mishap], more);
    expect([observation.status, observation.error.message, countsOf(observation).sends]).toEqual([
      'unknown',
      expect.stringContaining('`success`'),
      1,
    ]);
    expect((await resolve(observation, 'none')).status).toBe('failed');
  });

  test('is told from one that meets it', async () => {
    expect(await place('picky', [])).toMatchObject({ status: 'completed', effectBasis: 'reported' });
  });
});

test.each([408, 499])('a write that is answered %i is in doubt', async (status) => {
  const observation = await place('bare', [mishaps.answersAfter(status)]);
  expect([observation.status, countsOf(observation)]).toEqual(['unknown', { sends: 1, effects: 1 }]);
  await resolve(observation, 'applied');
});

test('a resend that meets 429 with no Retry-After backs off and goes on', async () => {
  const { operationId } = await place('keyed', [
    mishaps.dropAnswer,
    mishaps.answers(429),
    mishaps.answers(429),
  ]);
  expect([(await stack().final(operationId)).status, countsOf({ operationId })]).toEqual([
    'completed',
    { sends: 4, effects: 1 },
  ]);
  const [, second, third] = shop.of(operationId).sends;
  expect(third.at - second.at).toBeGreaterThanOrEqual(200);
});

describe('a lookup that finds in a list', () => {
  const list = httpAction('http://settled.test/orders?ref={{operationId}}');
  const find = { in: '$.body.data[*]', where: { '$.ref': '{{operationId}}', '$.note': { exists: true } } };
  const lookup = { probe: list, find, absent: { '$.body.has_more': false } };
  const isVoid = {
    probe: list,
    find,
    expect: { '$.body.state': 'void', '$.body.id': '{{$.body.id}}', '$.body.note': '{{$.body.note}}' },
  };
  // Text from a result must not be read as a placeholder by the undo's evidence.
  const note = '{{input.x}} {{$.status}}';

  function listed(id, undo = compensation) {
    shop.of(id).orders.push({ id: -1, ref: id, state: 'paid' });
    return stack().execute({
      operationId: id,
      ...httpAction('http://settled.test/orders', { method: 'POST', json: { ref: id, note } }),
      expectedEvidence: [isPaidAt('settled')],
      recovery: { lookup, compensation: { ...undo, expectedEvidence: [isVoid] } },
    });
  }

  test('gives its item to the evidence and to the undo, which is verified and named on the original', async () => {
    const id = newId();
    shop.of(id).plan.push(mishaps.dropAnswer);
    await listed(id);
    expect(await stack().final(id)).toMatchObject({
      status: 'verified',
      result: { body: { ref: id, note } },
    });
    expect((await stack().json(['compensate', id])).status).toBe('verified');
    expect([(await stack().client.get(id)).undoneBy, shop.of(id).orders.map(({ state }) => state)]).toEqual([
      `${id}.undo`,
      ['paid', 'void'],
    ]);
  });

  test('an undo whose evidence fails has undone nothing', async () => {
    const id = newId();
    shop.routes['/ignore'] = (_, response) => response.end();
    await listed(id, httpAction('http://bare.test/ignore', { method: 'POST' }));
    expect((await stack().json(['compensate', id])).error.code).toBe('evidence_failed');
    expect((await stack().client.get(id)).undoneBy).toBeUndefined();
  });

  test('proves absence only on a whole list', async () => {
    const id = newId();
    Object.assign(shop.of(id), { hasMore: true }).plan.push(mishaps.dropRequest);
    expect([(await listed(id)).status, shop.of(id).sends.length]).toEqual(['unknown', 1]);
    shop.of(id).hasMore = false;
    expect([(await stack().final(id)).status, shop.of(id).sends.length]).toEqual(['verified', 2]);
  });

  test('proves nothing by two matches, and shows both', async () => {
    const id = newId();
    shop
      .of(id)
      .plan.push((send) => shop.of(id).orders.push({ id: -2, ref: id, note }) && mishaps.dropAnswer(send));
    const { status, recovery } = await listed(id);
    expect([status, recovery.whyNotResent, shop.of(id).sends.length]).toEqual([
      'unknown',
      expect.stringContaining('2 items'),
      1,
    ]);
    expect(recovery.lastLookup.actual[find.in]).toEqual(shop.of(id).orders.slice(1));
    await resolve({ operationId: id }, 'partial');
  });
});

test('a request whose lookup is by an id that its action never sends is refused', async () => {
  const ref = newId();
  await expect(
    stack().execute({ ...order('settled', ref, looking('settled')), operationId: newId() }),
  ).rejects.toThrow(
    /recovery.lookup.probe.actionPayload.url: looks for the operationId, which the action never sends/,
  );
  expect(shop.of(ref).sends).toEqual([]);
});
