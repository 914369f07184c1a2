import { join } from 'node:path';
import { expect, test } from 'vitest';
import { useEnvironments } from '../support/environments.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { bundled, everythingFiles } from '../support/targets/bundles.js';

const servers = {
  ...(await everythingFiles()),
  'asking.mjs': await bundled(join(ROOT, 'test/support/targets/asking-server.js')),
};

const stack = useStack();
const create = useEnvironments(stack);
const textOf = ({ result }) => result.content.map(({ text }) => text).join('\n');

/** `received` lists the messages that reached the server. */
async function serverIn(file, settings) {
  const env = await create({ workspace: { files: servers } });
  const command = `tee -a received | node ${file}`;
  const request = (tool, given) =>
    env.within({ actionType: 'mcp', actionPayload: { command, tool, arguments: given, ...settings } });
  return {
    env,
    request,
    call: (tool, given) => stack().execute(request(tool, given)),
    received: async () =>
      (await env.sh('touch received; cat received')).split('\n').filter(Boolean).map(JSON.parse),
  };
}
const countOf = (messages, method) => messages.filter((message) => message.method === method).length;

test('the reference server gets its roots, reports progress, and returns structured content', async () => {
  const { call, request, received } = await serverIn('everything/server/main.mjs', { roots: ['my docs'] });
  expect(textOf(await call('get-roots-list'))).toContain('file:///workspace/my%20docs');
  expect(
    (await call('get-structured-content', { location: 'Chicago' })).result.structuredContent,
  ).toMatchObject({
    conditions: expect.any(String),
  });
  const { operationId } = await stack().client.submit(
    request('trigger-long-running-operation', { duration: 3, steps: 6 }),
  );
  await expect.poll(async () => (await stack().client.get(operationId)).progress).toMatch(/^\d of 6$/);
  expect(textOf(await stack().final(operationId))).toContain('completed');
  const messages = await received();
  expect(
    ['initialize', 'notifications/initialized', 'tools/call'].map((one) => countOf(messages, one)),
  ).toEqual([1, 1, 3]);
});

test('a tool that runs only as a task is called once, though the worker dies while it runs', async () => {
  const { request, received } = await serverIn('everything/server/main.mjs');
  const { operationId } = await stack().client.submit(request('simulate-research-query', { topic: 'pears' }));
  await eventually('the task', async () => countOf(await received(), 'tasks/result') === 1);
  await stack().crash('worker');
  expect(textOf(await stack().final(operationId))).toContain('Research Report: pears');
  expect(countOf(await received(), 'tools/call')).toBe(1);
});

test("a server's own requests are each answered once, also between calls and by a new worker", async () => {
  const { call, env, received } = await serverIn('asking.mjs');
  expect(textOf(await call('ask'))).toBe(
    'ping: answered; sampling/createMessage: -32601; roots/list: -32601',
  );
  await call('ping_later');
  await env.sh('touch go; until [ -e pinged ]; do sleep 0.05; done');
  await stack().crash('worker');
  expect(textOf(await call('await_pong'))).toBe('answered');
  expect((await received()).filter(({ method }) => !method).map(({ id }) => id)).toEqual([0, 1, 2, 3]);
});

test('a server that speaks an unknown version of the protocol is not called', async () => {
  const { call, received } = await serverIn('asking.mjs | sed -u s/20..-..-../1999-01-01/');
  expect(await call('ask')).toMatchObject({
    status: 'failed',
    effect: 'none',
    error: { code: 'tool_error', message: expect.stringContaining('1999-01-01') },
  });
  expect(countOf(await received(), 'tools/call')).toBe(0);
});
