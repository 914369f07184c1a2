import { beforeAll, describe, expect, test } from 'vitest';
import { secretNamed } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction } from '../support/targets/shop.js';
import { mcpAction, startTracker } from '../support/targets/tracker.js';

const token = newId();
const tracker = useServer(() => startTracker(token));
const at = (path, login = secretNamed('token')) => ({
  mcp: `http://tracker.test/${path}`,
  connectTo: tracker.address,
  headers: { Authorization: `Bearer ${login}` },
  reads: ['get_issue', 'export', 'last_id', 'whoami'],
});
const stack = useStack(() => ({
  config: {
    recovery: { answerWithin: '2s' },
    targets: {
      streaming: at('mcp'),
      plain: at('json'),
      moved: at('moved'),
      stateless: at('stateless'),
      sse: at('sse'),
      modern: at('modern'),
      locked: at('mcp', 'wrong-token'),
    },
  },
}));
beforeAll(() => stack().client.setSecret('token', token));

const filed = (title) => tracker.issues.filter((one) => one === title).length;

describe.each(['streaming', 'plain', 'moved', 'stateless', 'sse', 'modern'])(
  'a tool of a %s server',
  (target) => {
    const isFiled = {
      probe: mcpAction(target, 'get_issue', { title: '{{operationId}}' }),
      expect: { '$.structuredContent.count': 1 },
    };
    const create = (mishap, more) => {
      const operationId = newId();
      return { operationId, ...mcpAction(target, 'create_issue', { title: operationId, mishap }), ...more };
    };

    test('is called once, and verified by a listed read', async () => {
      const observation = await stack().execute(create(undefined, { expectedEvidence: [isFiled] }));
      expect(observation).toMatchObject({
        status: 'verified',
        effect: 'applied',
        result: { content: [{ type: 'text' }], structuredContent: { number: tracker.issues.length } },
      });
      expect([filed(observation.operationId), observation.warnings]).toEqual([1, undefined]);
      expect(Object.keys(observation.result).sort()).toEqual([
        'content',
        'structuredContent',
        'truncated',
        'uri',
      ]);
    });

    test('is listed, and is not called under the pin of another definition', async () => {
      const { result } = await stack().execute({ actionType: 'mcp', actionPayload: { target, list: true } });
      expect(result.tools).toEqual(['create_issue', 'get_issue', 'export', 'last_id', 'whoami']);
      const request = create();
      request.actionPayload.pin = 'another';
      expect(await stack().execute(request)).toMatchObject({
        effect: 'none',
        error: { code: 'tool_changed' },
      });
      expect(filed(request.operationId)).toBe(0);
    });

    test('whose result is malformed is not said to have been refused', async () => {
      const { effect, operationId } = await stack().execute(create('garble'));
      expect([effect, filed(operationId)]).toEqual(['unknown', 1]);
    });

    test('is not shown absent by a lookup that fails', async () => {
      const lookup = {
        ...isFiled,
        probe: mcpAction(target, 'get_issue', {}),
        absent: { '$.structuredContent': { exists: false } },
      };
      const { recovery, operationId } = await stack().execute(create('drop', { recovery: { lookup } }));
      expect(recovery.lastLookup.verdict).toBe('inconclusive');
      await stack().client.resolve(operationId, { effect: 'applied', reason: 'ends the lookups' });
    });

    test('whose answer is lost is unknown, or found by its lookup', async () => {
      const lost = await stack().execute(create('drop'));
      const found = await stack().execute(create('drop', { recovery: { lookup: isFiled } }));
      expect([lost.status, found.status, filed(lost.operationId), filed(found.operationId)]).toEqual([
        'unknown',
        'completed',
        1,
        1,
      ]);
    });

    test('that reports an error is unknown, listed and resolvable, or settled by its lookup', async () => {
      const { operationId, ...observation } = await stack().execute(create('fail'));
      expect(observation).toMatchObject({
        status: 'unknown',
        effect: 'unknown',
        result: { isError: true },
        error: { code: 'tool_error', message: expect.stringContaining('mail server') },
      });
      expect(await stack().client.list({ status: 'unknown' })).toContainEqual(
        expect.objectContaining({ operationId }),
      );
      expect((await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' })).status).toBe(
        'completed',
      );

      const recovery = { lookup: { ...isFiled, absent: { '$.structuredContent.count': 0 } } };
      const [written, malformed] = [create('fail', { recovery }), create('no such mishap', { recovery })];
      for (const [request, effect, count] of [
        [written, 'applied', 1],
        [malformed, 'none', 0],
      ]) {
        await stack().execute(request);
        expect(await stack().final(request.operationId)).toMatchObject({ effect, effectBasis: 'observed' });
        expect(filed(request.operationId)).toBe(count);
      }
    });

    test('that is cancelled is told so, and stays unknown', async () => {
      const { operationId } = await stack().client.submit(create('hang'));
      await eventually('the call', () => filed(operationId));
      expect((await stack().client.cancel(operationId, '30s')).status).toBe('unknown');
      await expect.poll(() => tracker.cancelled).toContain(operationId);
    });

    test('keeps every digit of an integer past 2^53', async () => {
      const { result } = await stack().execute(mcpAction(target, 'last_id', {}));
      expect(result.structuredContent).toEqual({ id: '9007199254740993' });
    });

    test('has a large result saved whole', async () => {
      const observation = await stack().execute(mcpAction(target, 'export', { size: 5 << 20 }));
      expect(observation).toMatchObject({ status: 'completed', effect: 'none', result: { truncated: true } });
      expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32_768);
      expect(JSON.parse(await stack().bytesOf(observation.result.uri)).content[0].text).toHaveLength(
        (5 << 20) + 3,
      );
    });
  },
);

test('a tool that is not listed under reads is a write, and no probe', async () => {
  const expectedEvidence = [
    { probe: mcpAction('plain', 'create_issue', { title: 'probe' }), expect: { $: { exists: true } } },
  ];
  await expect(stack().execute({ ...mcpAction('plain', 'whoami'), expectedEvidence })).rejects.toThrow(
    /must not change anything/,
  );
  expect(filed('probe')).toBe(0);
});

test('the login is added and masked, and a refused one has no effect', async () => {
  expect((await stack().execute(mcpAction('plain', 'whoami'))).result.structuredContent.login).toBe(
    `Bearer ${'*'.repeat(token.length)}`,
  );
  expect(await stack().execute(mcpAction('locked', 'create_issue', { title: 'locked' }))).toMatchObject({
    effect: 'none',
    error: { code: 'tool_error', message: expect.stringContaining('401') },
  });
});

test('no other channel reaches the server', async () => {
  const before = tracker.connections();
  const environment = { network: { mode: 'allowlist', allow: ['tracker.test'] } };
  const { error } = await stack().execute({
    ...httpAction('http://tracker.test/mcp', { method: 'POST' }),
    environment,
  });
  expect([error.message, tracker.connections()]).toEqual([
    expect.stringContaining('only by an mcp action'),
    before,
  ]);
});
