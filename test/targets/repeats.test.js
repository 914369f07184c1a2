import { describe, expect, test } from 'vitest';
import { Writ } from '../../dist/client/index.js';
import { mcpSession } from '../support/mcp.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, order, startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const input = {
  required: ['ref'],
  properties: { ref: { type: 'string' }, size: { type: 'integer', default: 1 } },
};
// Each call sends its own operationId, so no two of these writes are the same.
const ordering = (target, more) => ({
  input,
  action: httpAction(`http://${target}.test/orders`, {
    method: 'POST',
    json: { ref: '{{input.ref}}', size: '{{input.size}}', by: '{{operationId}}' },
  }),
  recovery: { compensation: httpAction(`http://${target}.test/orders/{{$.body.id}}`, { method: 'DELETE' }) },
  ...more,
});
const stack = useStack(() => ({
  config: {
    targets: targetsAt(shop),
    capabilities: {
      order: ordering('bare'),
      resent: ordering('keyed'),
      once: ordering('bare', { key: '{{input.ref}}' }),
      unwindowed: ordering('bare', { repeatWindow: 0 }),
      pay: ordering('bank'),
      payOnce: ordering('bank', { key: '{{input.ref}}' }),
      look: { input, action: httpAction('http://bare.test/orders?ref={{input.ref}}') },
      local: { action: shell('date +%N') },
    },
    recovery: { answerWithin: '1s' },
  },
}));
const temporal = useTemporal(stack);

const call = (name, given, more) => ({
  actionType: 'capability',
  actionPayload: { name, input: given },
  ...more,
});
const agent = (subject = newId(), ...flags) => mcpSession(stack(), '--subject', subject, ...flags);
const effects = (ref) => shop.of(ref).orders.length;
const settle = (operationId, effect = 'applied') =>
  stack().client.resolve(operationId, { effect, reason: 'seen' });
const undo = async (operationId) => stack().execute(await stack().client.compensationOf(operationId));

describe('a business key', () => {
  test('gives one effect to calls that arrive at once, under any id and subject, and after a restart', async () => {
    const ref = newId();
    shop.of(ref).plan.push(mishaps.delayed(300));
    const answers = await Promise.all(
      Array.from({ length: 8 }, (_, at) =>
        stack().execute(
          call(
            'once',
            { ref },
            { operationId: at % 2 ? newId() : undefined, identity: { subject: `s${at}` } },
          ),
        ),
      ),
    );
    await stack().crash('worker');
    answers.push(await stack().execute(call('once', { ref, size: 1 })));
    expect(new Set(answers.map(({ operationId, status }) => `${operationId} ${status}`)).size).toBe(1);
    expect([answers.filter(({ duplicate }) => duplicate).length, answers[0].status, effects(ref)]).toEqual([
      8,
      'completed',
      1,
    ]);
  });

  test("is refused with another input, is not overridden by repeatOf, and is each tenant's own", async () => {
    const ref = newId();
    const { operationId } = await stack().execute(call('once', { ref }));
    expect(await stack().execute(call('once', { ref, size: 2 }))).toMatchObject({
      status: 'rejected',
      error: { code: 'operation_conflict', message: expect.stringContaining(operationId) },
    });
    expect(await stack().execute(call('once', { ref }, { repeatOf: operationId }))).toMatchObject({
      operationId,
      duplicate: true,
    });
    expect(effects(ref)).toBe(1);
    const other = await stack()
      .clientWith(stack().status.token, 'other')
      .submit(call('once', { ref }), '60s');
    expect([other.duplicate, effects(ref)]).toEqual([undefined, 2]);
  });

  test("is freed by a refusal and by an undo, but a duplicate's id stays that of the first", async () => {
    const [ref, second] = [newId(), newId()];
    shop.of(ref).plan.push(mishaps.answers(402));
    expect((await stack().execute(call('once', { ref }))).effect).toBe('none');
    const { operationId } = await stack().execute(call('once', { ref }));
    await stack().execute(call('once', { ref }, { operationId: second }));
    await undo(operationId);
    const asFirst = { operationId, duplicate: true, undoneBy: `${operationId}.undo` };
    expect(await stack().client.get(second)).toMatchObject(asFirst);
    expect(await stack().execute(call('once', { ref }, { operationId: second }))).toMatchObject(asFirst);
    expect((await stack().execute(call('order', { ref }, { operationId: second }))).error.code).toBe(
      'operation_conflict',
    );
    expect(effects(ref)).toBe(1);
    expect([(await stack().execute(call('once', { ref, size: 2 }))).status, effects(ref)]).toEqual([
      'completed',
      2,
    ]);
  });

  test('is held again when a person corrects a refusal, even after a later call was refused too', async () => {
    const ref = newId();
    shop.of(ref).plan.push(mishaps.answersAfter(422), mishaps.answers(422));
    const { operationId } = await stack().execute(call('once', { ref }));
    await stack().execute(call('once', { ref }));
    await settle(operationId);
    expect(await stack().execute(call('once', { ref }))).toMatchObject({ operationId, duplicate: true });
    expect(effects(ref)).toBe(1);
  });

  test('outlasts the purge of its tenant', async () => {
    const [ref, client] = [newId(), stack().clientWith(stack().status.token, 'leaving')];
    await client.submit(call('once', { ref }), '60s');
    expect((await stack().cli(['purge', '--tenant', 'leaving', '--yes'])).code).toBe(0);
    const again = await client.submit(call('once', { ref }), '60s');
    expect([again.error.code, effects(ref)]).toEqual(['operation_conflict', 1]);
  });

  test('holds for a workflow that is started at Temporal, while the first runs and after it', async () => {
    const ref = newId();
    shop.of(ref).plan.push(mishaps.delayed(1500));
    const { operationId } = await stack().client.submit(call('once', { ref }));
    for (const _ of ['while', 'after']) {
      const args = [await stack().ticketed(call('once', { ref }))];
      const observation = await temporal
        .client()
        .workflow.execute('execution', { workflowId: newId(), taskQueue: 'writ', args });
      expect(observation).toMatchObject({ operationId, status: 'completed', duplicate: true });
    }
    expect(effects(ref)).toBe(1);
  });

  test('needs no second approval for a duplicate, nor for a conflict', async () => {
    const [ref, operationId] = [newId(), newId()];
    const first = call('payOnce', { ref }, { operationId });
    await stack().client.approvals.approve((await stack().execute(first)).error.approvalId);
    await stack().execute(first);
    expect(await stack().execute(call('payOnce', { ref }))).toMatchObject({ operationId, duplicate: true });
    expect((await stack().execute(call('payOnce', { ref, size: 2 }))).error.code).toBe('operation_conflict');
    expect([await stack().client.approvals.list(), effects(ref)]).toEqual([[], 1]);
  });
});

describe('over MCP', () => {
  test('a call whose answer is lost, made again after a reconnect, is the same operation', async () => {
    const [subject, ref] = [newId(), newId()];
    shop.of(ref).plan.push(mishaps.dropAnswer);
    const before = await agent(subject);
    const { operationId } = await before.call('capability_order', { ref });
    before.kill();
    const after = await agent(subject);
    expect(await after.call('capability_order', { ref })).toMatchObject({
      operationId,
      status: 'unknown',
      duplicate: true,
      isError: true,
    });
    expect((await after.call('capability_order', { ref, repeatOf: operationId })).error.code).toBe(
      'write_in_doubt',
    );
    await settle(operationId);
    expect([(await after.call('operation', { operationId })).effect, effects(ref)]).toEqual(['applied', 1]);
  });

  test.each(['killed', 'closed'])(
    'a call goes on when its session is %s, and the next session gets its result',
    async (how) => {
      const [subject, ref] = [newId(), newId()];
      const before = await agent(subject);
      // A cancelled write is never sent again, so only one that went on can end as `completed`.
      shop.of(ref).plan.push(async ({ apply, response }) => {
        apply();
        await (how === 'killed' ? before.kill() : before.client.close());
        response.destroy();
      });
      await expect(before.call('capability_resent', { ref })).rejects.toThrow(/closed/i);
      const { call: again } = await agent(subject);
      await eventually('its result', async () => !(await again('capability_resent', { ref })).isError);
      expect(await again('capability_resent', { ref, size: 1 })).toMatchObject({
        status: 'completed',
        duplicate: true,
      });
      expect(effects(ref)).toBe(1);
    },
  );

  test('a call that is cancelled after it applied is not repeated by its retry', async () => {
    const [{ call: tool }, ref, stop] = [await agent(), newId(), new AbortController()];
    shop.of(ref).plan.push((send) => {
      stop.abort();
      return mishaps.delayed(500)(send);
    });
    await expect(tool('capability_order', { ref }, { signal: stop.signal })).rejects.toThrow();
    for (const _ of ['while it ends', 'after it'])
      expect(await tool('capability_order', { ref })).toMatchObject({ effect: 'applied', duplicate: true });
    expect(effects(ref)).toBe(1);
  });

  test('a duplicate explains repeatOf, which gives a second effect once', async () => {
    const [{ call: tool }, ref] = [await agent(), newId()];
    const { operationId } = await tool('capability_order', { ref, repeatOf: null });
    const again = await tool('capability_order', { ref });
    expect([again.isError, again.warnings[0], effects(ref)]).toEqual([
      false,
      expect.stringContaining(`repeatOf: "${operationId}"`),
      1,
    ]);
    shop.of(ref).plan.push(mishaps.answers(429));
    await tool('capability_order', { ref, repeatOf: operationId });
    expect(await tool('capability_order', { ref })).toMatchObject({ operationId, duplicate: true });
    const second = await tool('capability_order', { ref, repeatOf: operationId });
    for (const retry of [{ ref, repeatOf: operationId }, { ref }])
      expect(await tool('capability_order', retry)).toMatchObject({
        operationId: second.operationId,
        duplicate: true,
      });
    expect([second.duplicate, effects(ref)]).toEqual([undefined, 2]);
    const foreign = await tool('capability_order', { ref, size: 2, repeatOf: operationId });
    expect([foreign.error.code, effects(ref)]).toEqual(['operation_conflict', 2]);
  });

  test.each([
    ['a capability', (tool) => tool('capability_order', { ref: newId() })],
    [
      'curl',
      (tool) => tool('shell', { command: `curl -sf http://bare.test/orders -d '{"ref":"${newId()}"}'` }),
    ],
  ])('after a write to the target by %s, the same call is an error that names repeatOf', async (_, write) => {
    const [{ call: tool }, ref] = [await agent(newId(), '--allow', 'bare'), newId()];
    const { operationId } = await tool('capability_order', { ref });
    // None of these is a write of this caller's to this target.
    await tool('shell', { command: 'curl -s http://bare.test/orders' });
    await tool('capability_resent', { ref: newId() });
    await stack().execute(order('bare', newId()));
    expect((await tool('capability_order', { ref })).duplicate).toBe(true);
    await write(tool);
    expect(await tool('capability_order', { ref })).toMatchObject({
      isError: true,
      error: { code: 'operation_conflict', message: expect.stringContaining(`repeatOf: "${operationId}"`) },
    });
    expect(effects(ref)).toBe(1);
    await tool('capability_order', { ref, repeatOf: operationId });
    expect(effects(ref)).toBe(2);
  });

  test('another user, an undo, no effect and the end of the window each make it a new call', async () => {
    const [subject, ref] = [newId(), newId()];
    const [{ call: ada }, { call: bob }] = [
      await agent(subject, '--user', 'ada'),
      await agent(subject, '--user', 'bob'),
    ];
    shop.of(ref).plan.push(mishaps.answers(402));
    await ada('capability_order', { ref });
    await undo((await ada('capability_order', { ref })).operationId);
    await ada('capability_order', { ref });
    await bob('capability_order', { ref });
    await bob('capability_unwindowed', { ref });
    await bob('capability_unwindowed', { ref });
    expect(effects(ref)).toBe(5);
  });

  test('reads, local capabilities and shell commands are never merged, and the tools say which are', async () => {
    const { client, call: tool } = await agent();
    for (const [name, given] of [
      ['capability_look', { ref: 'any' }],
      ['capability_local', {}],
      ['shell', { command: 'sleep 0.2' }],
    ]) {
      const answers = [
        ...(await Promise.all([tool(name, given), tool(name, given)])),
        await tool(name, given),
      ];
      expect(new Set(answers.map(({ operationId }) => operationId)).size).toBe(3);
    }
    const tools = Object.fromEntries((await client.listTools()).tools.map((one) => [one.name, one]));
    expect(tools.capability_order.description).toMatch(/within 1 hour/);
    expect(tools.capability_once.description).toMatch(/one effect for each {{input.ref}}/);
    expect(tools.capability_look.description).toMatch(/runs anew/);
    expect(
      [tools.capability_order, tools.capability_look].map(
        ({ inputSchema }) => 'repeatOf' in inputSchema.properties,
      ),
    ).toEqual([true, false]);
  });

  test('one approval serves a call across reconnects, and its duplicate asks for none', async () => {
    const [subject, ref] = [newId(), newId()];
    const inNewSession = async () => (await agent(subject)).call('capability_pay', { ref });
    const { approvalId } = (await inNewSession()).error;
    expect((await inNewSession()).error.approvalId).toBe(approvalId);
    await stack().client.approvals.approve(approvalId);
    const { operationId } = await inNewSession();
    expect(await inNewSession()).toMatchObject({ operationId, status: 'completed', duplicate: true });
    expect([await stack().client.approvals.list(), effects(ref)]).toEqual([[], 1]);
  });
});

describe('through the SDK with no id', () => {
  test('an approval and a ticket both hold when the request comes again under the id that was made up', async () => {
    const [writ, ref] = [new Writ(stack().status), newId()];
    const { operationId, error } = await writ.execute(call('pay', { ref }));
    await stack().client.approvals.approve(error.approvalId);
    expect((await writ.execute(call('pay', { ref }, { operationId }))).status).toBe('completed');
    const { operationIdGenerated, ...ticketed } = await stack().ticketed(call('order', { ref }));
    expect([operationIdGenerated, (await writ.execute(ticketed)).status, effects(ref)]).toEqual([
      true,
      'completed',
      2,
    ]);
  });

  const post = (json) => httpAction('http://bare.test/orders', { method: 'POST', json });

  test('two calls are two operations, and either may be sent again under the id that it was given', async () => {
    const [writ, ref] = [new Writ(stack().status), newId()];
    await writ.execute(call('order', { ref }));
    const { operationId } = await writ.execute(call('order', { ref }));
    const again = await writ.execute(call('order', { ref }, { operationId }));
    expect([again.status, again.duplicate, effects(ref)]).toEqual(['completed', undefined, 2]);
  });

  test.each([
    [
      'an http action',
      (ref) => post({ ref, size: 1 }),
      (ref) =>
        httpAction('http://bare.test/orders', { method: 'POST', body: `{ "size": 1.0, "ref": "${ref}" }` }),
    ],
    ['a capability', (ref) => call('order', { ref }), (ref) => call('order', { size: 1, ref })],
  ])(
    '%s that is the same as one in doubt is refused, unless the caller chose its id',
    async (_, first, same) => {
      const [writ, ref] = [new Writ(stack().status), newId()];
      shop.of(ref).plan.push(mishaps.dropAnswer);
      const { operationId } = await writ.execute(first(ref));
      expect(await writ.execute(same(ref))).toMatchObject({
        status: 'rejected',
        effect: 'none',
        error: { code: 'write_in_doubt', message: expect.stringContaining(operationId) },
      });
      expect(effects(ref)).toBe(1);
      await writ.execute({ ...same(ref), operationId: newId() });
      await settle(operationId);
      await writ.execute(same(ref));
      expect(effects(ref)).toBe(3);
    },
  );
});
