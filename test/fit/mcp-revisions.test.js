import { once } from 'node:events';
import { join } from 'node:path';
import { Client, StreamableHTTPClientTransport } from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually, processesWith, ROOT, uniqueSeconds } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, order, startShop } from '../support/targets/shop.js';
import { startTracker } from '../support/targets/tracker.js';
import { targetsAt } from '../support/tenant.js';

const CURRENT = '2026-07-28';
const token = newId();
const shop = useServer(startShop);
const tracker = useServer(() => startTracker(token));
const stack = useStack(() => {
  const { actionType, actionPayload } = order('bare', '{{input.ref}}');
  const headers = { Authorization: `Bearer ${token}` };
  return {
    config: {
      targets: {
        ...targetsAt(shop),
        tracker: { mcp: 'http://tracker.test/modern', connectTo: tracker.address, headers },
      },
      capabilities: {
        order: {
          input: { required: ['ref'], properties: { ref: { type: 'string' } } },
          action: { actionType, actionPayload },
        },
      },
      recovery: { answerWithin: '1s' },
    },
  };
});

/** The current official client. `call` gives a tool's structured content, with its texts as `shown`. */
async function connect(transport, { name = 'test', mode = { pin: CURRENT } } = {}) {
  const client = new Client({ name, version: '1' }, { versionNegotiation: { mode } });
  await client.connect(transport);
  onTestFinished(() => client.close());
  const call = async (tool, given, options) => {
    const { content, structuredContent } = await client.callTool({ name: tool, arguments: given }, options);
    return { shown: content.map(({ text }) => text).join('\n'), ...structuredContent };
  };
  return { client, call };
}

const overStdio = (options) => {
  const args = [join(ROOT, 'dist/cli/main.js'), 'mcp'];
  return connect(new StdioClientTransport({ command: process.execPath, args, env: stack().env }), options);
};

async function listen(...flags) {
  const server = stack().spawn(['mcp', '--http', ...flags]);
  const url = String((await once(server.stdout, 'data'))[0]).trim();
  const exited = once(server, 'exit');
  return {
    url,
    connect: (options) => connect(new StreamableHTTPClientTransport(new URL(url)), options),
    stop: () => server.kill() && exited,
  };
}

const environmentOf = async ({ operationId }) =>
  (await stack().client.record(operationId)).placement.environmentId;
const isDestroyed = async (id) => (await stack().client.environment(id)).state === 'destroyed';

/** Calls `order`, and does `interrupt` while the shop holds the answer back. */
async function interruptOrder({ call }, ref, interrupt, options) {
  let answer;
  shop.of(ref).plan.push((send) => {
    answer = () => mishaps.none(send);
  });
  const calling = call('capability_order', { ref }, options).catch((error) => error);
  await eventually('the order', () => answer);
  await interrupt();
  expect(await calling).toBeInstanceOf(Error);
  return answer;
}

/** Longer than a cancelled write waits for its answer. */
const outlastCancel = () => new Promise((resolve) => setTimeout(resolve, 2500));

describe('over stdio', () => {
  test.each([
    ['auto', CURRENT],
    ['legacy', '2025-11-25'],
  ])('a client in %s mode speaks %s, and its connection is its session', async (mode, revision) => {
    const { client, call } = await overStdio({ mode });
    expect(client.getNegotiatedProtocolVersion()).toBe(revision);
    expect(client.getInstructions()).toMatch(/unknown means/);
    const environmentId = await environmentOf(await call('shell', { command: 'echo kept > f' }));
    expect((await call('files', { op: 'read', path: 'f' })).shown).toBe('kept\n');
    await client.close();
    await eventually('its end', () => isDestroyed(environmentId));
  });

  test('a cancel ends a command, and a client is known by the name in its requests', async () => {
    const [{ call }, seconds, stop] = [
      await overStdio({ name: 'claude-code' }),
      uniqueSeconds(),
      new AbortController(),
    ];
    const onprogress = ({ message }) => message === 'begun' && stop.abort();
    const command = `echo begun; sleep ${seconds}`;
    await expect(call('shell', { command }, { signal: stop.signal, onprogress })).rejects.toThrow(/abort/);
    await eventually('its end', () => processesWith(seconds).length === 0);
    expect(await call('shell', { command: 'echo hello' })).toEqual({ shown: 'hello\n[exit 0]' });
  });

  test('a capability call outlives its connection, and the next connection gets its result', async () => {
    const [first, ref] = [await overStdio(), newId()];
    const answer = await interruptOrder(first, ref, () => first.client.close());
    const [second] = await Promise.all([overStdio(), outlastCancel()]);
    answer();
    expect(await second.call('capability_order', { ref })).toMatchObject({
      status: 'completed',
      duplicate: true,
    });
    expect(shop.of(ref).sends).toHaveLength(1);
  });
});

describe('over HTTP', () => {
  let listener;
  beforeAll(async () => {
    listener = await listen('--tools', 'tracker');
  });
  afterAll(() => listener.stop());

  test('an earlier client has a session of its own on the same URL, with no handle', async () => {
    const { client, call } = await listener.connect({ mode: 'legacy' });
    expect(JSON.stringify(await client.listTools())).not.toContain('"session"');
    await call('shell', { command: 'touch mine' });
    expect((await call('shell', { command: 'ls' })).shown).toBe('mine\n[exit 0]');
  });

  test('a handle names a session, and no other call sees its files, operations or artifacts', async () => {
    const [first, second] = [await listener.connect({ mode: 'auto' }), await listener.connect()];
    expect(first.client.getNegotiatedProtocolVersion()).toBe(CURRENT);
    expect((await first.client.listTools()).tools[0].inputSchema.required).toEqual(['command', 'session']);
    const { session, shown, operationId, result } = await first.call('shell', {
      command: 'echo a | tee mine',
      session: 'new',
    });
    expect(shown).toContain(`pass session: "${session}"`);
    expect((await first.call('shell', { command: 'ls', session })).shown).toBe('mine\n[exit 0]');

    const other = await second.call('shell', { command: 'ls' });
    expect(other.result.stdout.text).toBe('');
    for (const [tool, given] of [
      ['operation', { operationId }],
      ['artifact', { uri: result.stdout.uri }],
    ]) {
      expect((await first.call(tool, { ...given, session })).shown).toMatch(/^a\n/);
      for (const handle of [undefined, other.session, 's-made-up'])
        expect((await second.call(tool, { ...given, session: handle })).error.code).toBe('not_found');
    }
    expect((await second.call('shell', { command: 'ls', session: 's-made-up' })).error.code).toBe(
      'not_found',
    );
  });

  test('closing the stream cancels a command, and its session goes on', async () => {
    const [{ call }, seconds, stop] = [await listener.connect(), uniqueSeconds(), new AbortController()];
    const { session } = await call('shell', { command: 'true' });
    const onprogress = ({ message }) => message === 'begun' && stop.abort();
    const given = { command: `echo begun | tee f; sleep ${seconds}`, session };
    await expect(call('shell', given, { signal: stop.signal, onprogress })).rejects.toThrow(/abort/);
    await eventually('its end', () => processesWith(seconds).length === 0);
    expect((await call('files', { op: 'read', path: 'f', session })).shown).toBe('begun\n');
  });

  test('a capability call outlives its stream, and the repeat gets its result', async () => {
    const [first, ref, stop] = [await listener.connect(), newId(), new AbortController()];
    const answer = await interruptOrder(first, ref, () => stop.abort(), { signal: stop.signal });
    await outlastCancel();
    answer();
    const { call } = await listener.connect();
    const { status, duplicate, operationId } = await call('capability_order', { ref });
    expect([status, duplicate, shop.of(ref).sends.length]).toEqual(['completed', true, 1]);
    const { session } = await call('diff', {}).then(({ shown }) => /"(?<session>s-\w+)"/.exec(shown).groups);
    for (const given of [{ operationId }, { operationId, session }])
      expect((await call('operation', given)).status).toBe('completed');
  });

  test("a target's tool passes through in this revision on both sides, once", async () => {
    const [{ client }, title] = [await listener.connect(), newId()];
    await client.listTools();
    const file = () => client.callTool({ name: 'tracker_create_issue', arguments: { title } });
    const [first, again] = [await file(), await file()];
    expect([first.structuredContent, again.structuredContent]).toEqual([{ number: 1 }, { number: 1 }]);
    expect([again._meta['writ/observation'].duplicate, tracker.issues]).toEqual([true, [title]]);
  });

  test('a body past the limit is refused', async () => {
    const headers = { 'Content-Type': 'application/json', Accept: 'application/json, text/event-stream' };
    const body = JSON.stringify({ padding: 'x'.repeat(17 << 20) });
    expect((await fetch(listener.url, { method: 'POST', headers, body })).status).toBe(413);
  });

  test('sessions that nobody asked for do not pile up, and the others end with the server', async () => {
    const own = await listen();
    onTestFinished(own.stop);
    const { call } = await own.connect();
    const kept = await call('shell', { command: 'true', session: 'new' });
    const forgotten = await call('shell', { command: 'true' });
    for (let count = 0; count < 16; count++) await call('diff', {});
    const [keptId, forgottenId] = await Promise.all([kept, forgotten].map(environmentOf));
    await eventually('its end', () => isDestroyed(forgottenId));
    expect((await call('shell', { command: 'true', session: kept.session })).status).toBe('completed');
    await own.stop();
    expect(await isDestroyed(keptId)).toBe(true);
  });
});
