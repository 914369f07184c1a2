import { setTimeout as sleep } from 'node:timers/promises';
import { describe, expect, test } from 'vitest';
import { eventually, processesWith, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { succeeds } from '../support/stack.js';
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
import { useTemporal } from '../support/temporal.js';

const shop = useServer(startShop);
const stack = useStack(() => ({
  config: {
    recovery: { answerWithin: '4s' },
    targets: {
      ...shop.targets,
      brief: shop.target('brief', { idempotency: { header: 'Idempotency-Key', windowMs: 1000 } }),
    },
  },
}));
const temporal = useTemporal(stack);

const UNKNOWN = { status: 'unknown', effect: 'unknown' };
const counts = ({ sends, orders }) => ({ sends: sends.length, orders: orders.length });
const withLookup = (name) => ({ recovery: { lookup: lookupAt(name) }, expectedEvidence: [isPaidAt(name)] });

/** An order, and what the shop will do with each of its sends. */
function planned(name, plan, more) {
  const id = newId();
  shop.of(id).plan.push(...plan);
  return { id, book: shop.of(id), request: order(name, id, more) };
}

async function unknownOrder(more) {
  const made = planned('bare', [mishaps.dropAnswer], more);
  expect(await stack().execute(made.request)).toMatchObject(UNKNOWN);
  return made;
}

const LOSSES = ['dropAnswer', 'halfAnswer', 'failAfter', 'hang'];

describe('a write whose answer is lost', () => {
  test.each(LOSSES)('by %s is unknown, and is not sent again', async (loss) => {
    const { id, book, request } = planned('bare', [mishaps[loss]], { timeoutMs: 1000 });
    const observation = await stack().json(['submit', '-'], { input: JSON.stringify(request) });
    expect(observation).toMatchObject({
      ...UNKNOWN,
      code: 5,
      error: { code: 'answer_lost' },
      recovery: { sentAt: expect.any(String), whyNotResent: expect.stringContaining('no idempotency key') },
    });
    expect(await stack().execute(request)).toMatchObject(UNKNOWN);
    expect(await stack().json(['reconcile', id])).toMatchObject({ ...UNKNOWN, code: 5 });
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test.each([...LOSSES, 'dropRequest'])('by %s is sent again under the same key', async (loss) => {
    const { book, request } = planned('keyed', [mishaps[loss]], {
      timeoutMs: 1000,
      expectedEvidence: [isPaidAt('keyed')],
    });
    const observation = await stack().execute(request);
    expect(observation).toMatchObject({
      status: 'verified',
      effect: 'applied',
      recovery: { sends: 2, resolution: { by: 'resend' } },
    });
    expect(JSON.parse(await stack().bytesOf(observation.result.uri))).toEqual(book.orders[0]);
    expect(counts(book)).toEqual({ sends: 2, orders: 1 });
    expect(book.sends[1].key).toBe(book.sends[0].key);
  });

  test.each(LOSSES)('by %s is found by its lookup, which stands in for the result', async (loss) => {
    const { book, request } = planned('bare', [mishaps[loss]], { timeoutMs: 1000, ...withLookup('bare') });
    const observation = await stack().execute(request);
    expect(observation).toMatchObject({
      status: 'verified',
      result: { body: book.orders[0] },
      recovery: { resolution: { by: 'lookup' } },
    });
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test('is sent again once a lookup after settleMs shows it absent', async () => {
    const { book, request } = planned('settled', [mishaps.dropRequest], withLookup('settled'));
    expect((await stack().execute(request)).status).toBe('verified');
    expect(counts(book)).toEqual({ sends: 2, orders: 1 });
    expect(book.lookups.at(-1).at - book.sends[0].at).toBeGreaterThanOrEqual(SETTLE_MS);
  });

  test('is not sent again if its preconditions have lapsed by then', async () => {
    let reads = 0;
    shop.routes['/open'] = (_, response) => response.writeHead(reads++ === 0 ? 200 : 404).end();
    const preconditions = [{ probe: httpAction('http://settled.test/open'), expect: { '$.status': 200 } }];
    const { book, request } = planned('settled', [mishaps.dropRequest], {
      ...withLookup('settled'),
      preconditions,
    });
    expect(await stack().execute(request)).toMatchObject({
      effect: 'none',
      error: { code: 'precondition_failed' },
    });
    expect(counts(book)).toEqual({ sends: 1, orders: 0 });
  });

  test('waits out a 409 under its key, and a Retry-After', async () => {
    const slow = planned('keyed', [mishaps.landsLate(1000)]);
    const busy = planned('keyed', [mishaps.answers(503, { 'Retry-After': '2' })]);
    const conflicted = planned('keyed', [mishaps.answers(409)]);
    for (const { id, request, book } of [slow, busy, conflicted]) {
      await stack().execute(request);
      expect([(await stack().final(id)).status, book.orders.length]).toEqual(['completed', 1]);
    }
    expect(slow.book.sends.length).toBeGreaterThan(2);
    expect(busy.book.sends[1].at - busy.book.sends[0].at).toBeGreaterThanOrEqual(1990);
  });

  test('has a key of its own in each tenant', async () => {
    const { book, request } = planned('keyed', []);
    await stack().execute(request);
    await stack().clientWith(stack().status.token, 'acme').submit(request, '60s');
    expect(counts(book)).toEqual({ sends: 2, orders: 2 });
  });

  test('gives a caller of the workflow unknown, and goes on looking by itself', async () => {
    const { id, book, request } = planned('bare', [mishaps.landsLate(5000)], withLookup('bare'));
    expect(await temporal.execute(await stack().ticketed(request))).toMatchObject({
      ...UNKNOWN,
      recovery: {
        lastLookup: { verdict: 'absent' },
        nextLookupAt: expect.any(String),
        whyNotResent: expect.stringContaining('no settleMs'),
      },
    });
    expect((await stack().final(id)).status).toBe('verified');
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test('does not keep its caller waiting on a lookup that hangs', async () => {
    const { book, request } = planned(
      'bare',
      [({ response }) => Object.assign(book, { onLookup: () => {} }) && response.destroy()],
      withLookup('bare'),
    );
    expect(await stack().client.submit(request, '20s')).toMatchObject({
      ...UNKNOWN,
      recovery: { nextLookupAt: expect.any(String) },
    });
  });
});

describe('what is neither sent again nor called no effect', () => {
  test('a write that lands after the first lookup found nothing', async () => {
    const { book, request } = planned('settled', [mishaps.landsLate(0.8 * SETTLE_MS)], withLookup('settled'));
    expect((await stack().execute(request)).status).toBe('verified');
    expect(book.lookups.slice(0, 2).map(({ found }) => found)).toEqual([false, false]);
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test.each([
    [503, { '$.status': 404 }],
    [429, { '$.status': 404 }],
    [503, { '$.body.id': { exists: false } }],
  ])('one whose lookup answers %i, with absent %j', async (status, absent) => {
    const { id, book, request } = planned('settled', [mishaps.dropAnswer], {
      recovery: { lookup: { ...lookupAt('settled'), absent } },
    });
    book.onLookup = mishaps.answers(status);
    expect(await stack().execute(request)).toMatchObject({
      ...UNKNOWN,
      recovery: { lastLookup: { verdict: 'inconclusive' } },
    });
    expect(book.lookups.at(-1).at - book.sends[0].at).toBeGreaterThan(SETTLE_MS);
    book.onLookup = undefined;
    expect(await stack().json(['reconcile', id])).toMatchObject({
      code: 0,
      status: 'completed',
      effect: 'applied',
    });
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test("one whose key's window has closed", async () => {
    const { book, request } = planned('brief', [mishaps.hang], { timeoutMs: 1500 });
    expect(await stack().execute(request)).toMatchObject({
      ...UNKNOWN,
      recovery: { whyNotResent: expect.stringContaining('window has closed') },
    });
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test.each([
    ['keyed', mishaps.dropAnswer, {}],
    ['settled', mishaps.dropRequest, withLookup('settled')],
  ])('one whose resend to %s is refused', async (name, loss, more) => {
    const { id, book, request } = planned(name, [loss, mishaps.answers(401)], more);
    const refused = { ...UNKNOWN, recovery: { whyNotResent: expect.stringContaining('answered 401') } };
    expect(await stack().execute(request)).toMatchObject(refused);
    expect(await stack().execute(request)).toMatchObject(refused);
    expect(await stack().client.reconcile(id)).toMatchObject(refused);
    expect(book.sends).toHaveLength(2);
  });

  test('one whose lookup passed beforehand', async () => {
    const { id, book, request } = planned('settled', [mishaps.dropRequest], withLookup('settled'));
    book.orders.push({ id: 0, ref: id, state: 'paid' });
    await stack().execute(request);
    await sleep(SETTLE_MS);
    expect(await stack().client.reconcile(id)).toMatchObject({
      ...UNKNOWN,
      recovery: { whyNotResent: expect.stringContaining('even before the write') },
    });
    expect(book.sends).toHaveLength(1);
  });

  test('one whose ticket is revoked in flight, even with a fresh one', async () => {
    const revoking = async (send) => {
      send.apply();
      await stack().client.revokeTicket(ticketed.authorizationTicket);
      send.response.destroy();
    };
    const { id, book, request } = planned('keyed', [revoking]);
    const ticketed = await stack().ticketed(request);
    expect(await stack().execute(ticketed)).toMatchObject({ status: 'unknown', effect: 'unknown' });
    await stack().execute(request);
    expect((await stack().client.reconcile(id)).status).toBe('unknown');
    expect(counts(book)).toEqual({ sends: 1, orders: 1 });
  });

  test('one whose ticket has expired, until it gets a fresh one', async () => {
    const late = async (send) => {
      send.apply();
      await sleep(7200);
      send.response.destroy();
    };
    const { id, book, request } = planned('keyed', [late]);
    const ticketed = await stack().ticketed(request, '1s');
    expect(await stack().execute(ticketed)).toMatchObject({
      ...UNKNOWN,
      recovery: { whyNotResent: expect.stringContaining('ticket') },
    });
    expect(book.sends).toHaveLength(1);
    expect((await stack().execute(request)).status).toBe('completed');
    expect(counts(book)).toEqual({ sends: 2, orders: 1 });
    expect(
      new Set((await stack().client.record(id)).recovery.sends.map(({ ticketId }) => ticketId)).size,
    ).toBe(2);
  });

  test("a lookup cannot rest on the action's result", async () => {
    const { request } = planned('bare', [], { recovery: { lookup: isPaidAt('bare') } });
    await expect(stack().execute(request)).rejects.toThrow(
      /recovery.lookup.probe.actionPayload.url: a lookup cannot use/,
    );
  });
});

describe('a person', () => {
  const resolve = (id, effect, ...more) =>
    stack().json(['resolve', id, '--effect', effect, '--reason', 'saw it in the ledger', ...more]);

  test('who says applied is still held to the evidence, and is recorded', async () => {
    const { id, book } = await unknownOrder({ expectedEvidence: [isPaidAt('bare')] });
    const result = ['--result', JSON.stringify({ body: { id: book.orders[0].id } })];
    const observation = await resolve(id, 'applied', '--by', 'on-call', ...result);
    expect(observation).toMatchObject({ code: 0, status: 'verified', effect: 'applied' });
    expect((await stack().released(id)).recovery.resolution).toEqual({
      by: 'person',
      who: 'on-call',
      reason: 'saw it in the ledger',
      effect: 'applied',
      at: expect.any(String),
      token: expect.stringMatching(/^[0-9a-f]{12}$/),
    });
    expect(await resolve(id, 'applied', ...result)).toEqual(observation);
    expect(await resolve(id, 'none')).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('not_resolvable'),
    });

    const wrong = await unknownOrder({ expectedEvidence: [isPaidAt('bare')] });
    expect((await resolve(wrong.id, 'applied', ...result)).error.code).toBe('evidence_failed');
  });

  test.each(['none', 'partial'])('who says %s ends it as failed', async (effect) => {
    const { id, book } = await unknownOrder();
    expect(await resolve(id, effect)).toMatchObject({
      status: 'failed',
      effect,
      error: { code: 'resolved_by_hand' },
    });
    expect(book.sends).toHaveLength(1);
  });

  test("needs more than a runtime's token, the right tenant, and a reason", async () => {
    const { id } = await unknownOrder();
    const ruling = { effect: 'applied', reason: 'trust me' };
    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    await expect(runtime.resolve(id, ruling)).rejects.toMatchObject({ code: 'forbidden' });
    await expect(runtime.sweep()).rejects.toMatchObject({ code: 'forbidden' });
    await expect(stack().clientWith(stack().status.token, 'acme').resolve(id, ruling)).rejects.toMatchObject({
      code: 'not_found',
    });
    await expect(stack().client.resolve(id, { ...ruling, reason: ' ' })).rejects.toThrow(
      /reason: must say how you know/,
    );
    expect(await stack().client.list({ status: 'unknown', target: 'bare' })).toContainEqual(
      expect.objectContaining({ operationId: id }),
    );
  });

  test('cannot resolve it while a resend is on its way', async () => {
    const { id, book, request } = planned('keyed', [mishaps.dropRequest, mishaps.delayed(1500)]);
    await stack().client.submit(request);
    await eventually('the resend', () => book.sends.length === 2);
    await expect(stack().client.resolve(id, { effect: 'none', reason: 'guess' })).rejects.toMatchObject({
      code: 'not_resolvable',
    });
    expect((await stack().final(id)).effect).toBe('applied');
  });

  test("can resolve it by Temporal's update", async () => {
    const { id } = await unknownOrder();
    const handle = temporal
      .client()
      .workflow.getHandle((await stack().client.record(id)).placement.reconciliationId);
    const update = (ruling) => handle.executeUpdate('resolve', { args: [ruling] });
    await expect(update({ effect: 'maybe' })).rejects.toMatchObject({ cause: { type: 'invalid_request' } });
    const observation = await update({ effect: 'applied', reason: 'rang them', by: 'on-call' });
    expect(observation).toMatchObject({ status: 'completed', recovery: { resolution: { who: 'on-call' } } });
    expect(await handle.result()).toEqual(observation);
  });
});

describe('a compensation', () => {
  const undo = { compensation: httpAction('http://bare.test/orders/{{$.body.id}}', { method: 'DELETE' }) };

  test('runs once, under a ticket of its own', async () => {
    const { id, book, request } = planned('bare', [], { recovery: undo });
    await stack().execute(request);
    const draft = await stack().client.compensationOf(id);
    expect((await stack().http('POST', '/v1/operations', draft)).body.error.code).toBe('ticket_missing');
    const all = await Promise.all([1, 2, 3].map(() => stack().json(['compensate', id])));
    expect(all).toMatchObject(
      Array(3).fill({ code: 0, operationId: `${id}.undo`, status: 'completed', effect: 'applied' }),
    );
    for (const changed of [
      { operationId: newId() },
      httpAction('http://bare.test/orders/1', { method: 'DELETE' }),
    ]) {
      const id2 = (await stack().execute(planned('bare', [], { recovery: undo }).request)).operationId;
      expect(
        (await stack().execute({ ...(await stack().client.compensationOf(id2)), ...changed })).error.code,
      ).toBe('not_compensable');
    }
    expect(book.deletes).toHaveLength(1);
    const [original, undone] = [await stack().client.record(id), await stack().client.record(`${id}.undo`)];
    expect(original.compensations).toEqual([{ operationId: `${id}.undo`, status: 'completed' }]);
    expect(undone.ticket.jti).not.toBe(original.ticket.jti);
  });

  test('is only for a confirmed effect', async () => {
    const { id, book } = await unknownOrder({ recovery: undo });
    const refused = await stack().execute(
      planned('bare', [mishaps.answers(400)], { recovery: undo }).request,
    );
    const irreversible = await stack().execute(planned('bare', []).request);
    for (const [which, why] of [
      [id, 'not confirmed'],
      [refused.operationId, 'had no effect'],
      [irreversible.operationId, 'no recovery.compensation'],
    ]) {
      expect(await stack().json(['compensate', which])).toMatchObject({
        code: 2,
        stderr: expect.stringContaining(why),
      });
    }
    expect(book.deletes).toEqual([]);
    await stack().client.resolve(id, { effect: 'applied', reason: 'seen', result: { body: book.orders[0] } });
    expect((await stack().json(['compensate', id])).status).toBe('completed');
    expect(book.deletes).toHaveLength(1);
  });

  test('may be tried again after a refusal, and never after a lost answer', async () => {
    const answers = [(response) => response.writeHead(423).end(), (response) => response.destroy()];
    shop.routes['/void'] = (_, response) => answers.shift()(response);
    const { id, request } = planned('bare', [], {
      recovery: { compensation: httpAction('http://bare.test/void', { method: 'POST' }) },
    });
    await stack().execute(request);
    expect(await stack().json(['compensate', id])).toMatchObject({ code: 1, effect: 'none' });
    for (const _ of [1, 2])
      expect(await stack().json(['compensate', id])).toMatchObject({ code: 5, operationId: `${id}.undo-2` });
  });
});

describe('a cancel of a write in flight', () => {
  async function cancelled(name, mishap, more) {
    const { id, book, request } = planned(name, [mishap], more);
    await stack().client.submit(request);
    await eventually('the send', () => book.sends.length);
    const observation = await stack().json(['cancel', id]);
    expect(book.sends).toHaveLength(1);
    return observation;
  }

  test('reports the effect that the answer, or the lookup, shows', async () => {
    expect(await cancelled('bare', mishaps.delayed(1500))).toMatchObject({
      status: 'completed',
      effect: 'applied',
    });
    expect(await cancelled('bare', mishaps.hang, withLookup('bare'))).toMatchObject({
      status: 'cancelled',
      effect: 'applied',
    });
  });

  test('is cancelled with no effect only after proof', async () => {
    expect(await cancelled('settled', mishaps.hangUnapplied, withLookup('settled'))).toMatchObject({
      status: 'cancelled',
      effect: 'none',
    });
    expect(await cancelled('bare', mishaps.hangUnapplied, withLookup('bare'))).toMatchObject(UNKNOWN);
  });

  test('is not sent again, even under a key', async () => {
    expect(await cancelled('keyed', mishaps.hang)).toMatchObject({
      ...UNKNOWN,
      recovery: { whyNotResent: 'It was cancelled.' },
    });
  });

  const stopping = (path) => ({
    cancel: {
      action: httpAction(`http://bare.test/orders/${path}`, { method: 'DELETE' }),
      confirm: { probe: lookupAt('bare').probe, expect: { '$.body.state': 'void' } },
    },
  });
  const neverShips = [{ ...isPaidAt('bare'), expect: { '$.body.state': 'shipped' }, withinMs: 60_000 }];

  test.each([
    [
      'that is being watched',
      mishaps.none,
      { recovery: stopping('{{$.body.id}}'), expectedEvidence: neverShips },
    ],
    ['that has not answered', mishaps.hang, { recovery: stopping('by-ref/{{operationId}}') }],
    [
      'that a lookup finds',
      mishaps.hang,
      { recovery: { ...stopping('{{$.body.id}}'), lookup: lookupAt('bare') } },
    ],
  ])('stops a job %s, once', async (_, mishap, more) => {
    const observation = await cancelled('bare', mishap, more);
    expect(observation).toMatchObject({
      status: 'cancelled',
      effect: 'partial',
      recovery: { resolution: { by: 'cancel' } },
    });
    expect(shop.of(observation.operationId).deletes).toHaveLength(1);
  });

  test('is unknown for as long as its job is not confirmed stopped', async () => {
    let stops = 0;
    shop.routes['/orders/ignored'] = (_, response) => response.end(String(++stops));
    const { operationId, ...observation } = await cancelled('bare', mishaps.none, {
      recovery: stopping('ignored'),
      expectedEvidence: neverShips,
    });
    expect(observation).toMatchObject({ status: 'unknown', error: { code: 'stop_unconfirmed' } });
    shop.of(operationId).orders[0].state = 'void';
    expect([(await stack().client.reconcile(operationId)).status, stops]).toEqual(['cancelled', 1]);
  });
});

test('a cancel is not confirmed by a job that has yet to begin, and its stop waits for settleMs', async () => {
  const stopOf = (name, confirm) => ({
    cancel: {
      action: httpAction(`http://${name}.test/orders/by-ref/{{operationId}}`, { method: 'DELETE' }),
      confirm: { probe: lookupAt(name).probe, expect: confirm },
    },
  });
  const open = planned('bare', [mishaps.hangUnapplied], { recovery: stopOf('bare', { '$.status': 404 }) });
  const late = planned('settled', [mishaps.landsLate(SETTLE_MS * 0.8)], {
    recovery: stopOf('settled', { '$.body.state': 'void' }),
  });
  const ends = [];
  for (const { id, book, request } of [open, late]) {
    await stack().client.submit(request);
    await eventually('the send', () => book.sends.length);
    ends.push((await stack().client.cancel(id, '30s')).status);
  }
  expect([ends, late.book.deletes.length]).toEqual([['unknown', 'cancelled'], 1]);
});

test('an error page shows nothing to be gone, in a lookup or in evidence', async () => {
  const isGone = { probe: lookupAt('bare').probe, expect: { '$.body.id': { exists: false } } };
  const { book, request } = planned('bare', [], { expectedEvidence: [isGone] });
  book.onLookup = mishaps.answers(503);
  expect((await stack().execute(request)).error.code).toBe('evidence_unavailable');
  const lost = planned('bare', [mishaps.answers(503)], { recovery: { lookup: isGone } });
  lost.book.onLookup = mishaps.answers(503);
  expect(await stack().execute(lost.request)).toMatchObject({
    ...UNKNOWN,
    recovery: { lastLookup: { verdict: 'inconclusive' } },
  });
});

test('an action may not hold the placeholder that its lookup rests on', async () => {
  const request = httpAction('http://settled.test/orders', {
    method: 'POST',
    json: { ref: '{{operationId}}' },
  });
  await expect(stack().execute({ ...request, ...withLookup('settled') })).rejects.toThrow(
    /json.ref: .*write the id itself/,
  );
});

test('a command in doubt keeps the workspace that its evidence reads', async () => {
  const seconds = uniqueSeconds();
  const expectedEvidence = [succeeds('test -e made')];
  const id = await stack().begin(`touch made; echo go; sleep ${seconds}`, { expectedEvidence });
  const { sandboxId } = (await stack().client.record(id)).placement;
  process.kill(-processesWith(`markers/${sandboxId}.round-1`)[0], 'SIGKILL');
  expect(await stack().client.wait(id)).toMatchObject(UNKNOWN);
  await stack().client.reconcile(id);
  expect((await stack().client.resolve(id, { effect: 'applied', reason: 'seen' })).status).toBe('verified');
});

test('a command whose supervisor died is found by its lookup', async () => {
  const [id, seconds] = [newId(), uniqueSeconds()];
  await stack().begin(`curl -s http://bare.test/orders -d '{"ref":"${id}"}'; sleep ${seconds}`, {
    operationId: id,
    environment: { network: { mode: 'allowlist', allow: ['bare'] } },
    ...withLookup('bare'),
  });
  const { sandboxId } = (await stack().client.record(id)).placement;
  process.kill(-processesWith(`markers/${sandboxId}.round-1`)[0], 'SIGKILL');
  expect(await stack().final(id)).toMatchObject({
    status: 'verified',
    recovery: { resolution: { by: 'lookup' } },
  });
  expect(counts(shop.of(id))).toEqual({ sends: 1, orders: 1 });
});
