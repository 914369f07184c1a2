import { beforeEach, describe, expect, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { startOffice } from '../support/targets/office.js';
import { startEverything } from '../support/targets/tool-servers.js';
import { mcpAction, startTracker } from '../support/targets/tracker.js';

const token = newId();
const tracker = useServer(() => startTracker(token));
const office = useServer(startOffice);
const everything = useServer(startEverything);
const at = ({ address }, path, reads = []) => ({
  mcp: `http://server.test/${path}`,
  connectTo: address,
  headers: { Authorization: `Bearer ${token}` },
  reads,
});
const stack = useStack(() => ({
  config: {
    recovery: { answerWithin: '200ms' },
    targets: {
      tracker: at(tracker, 'mcp', ['get_issue']),
      stateless: at(tracker, 'stateless'),
      resumable: at(tracker, 'resumable'),
      modern: at(tracker, 'modern'),
      office: at(office, 'office'),
      reading: at(office, 'reading', ['confirm']),
      everything: at(everything, 'everything'),
    },
  },
}));

/** Each test is another caller, and so begins with no session. */
let identity;
beforeEach(() => {
  identity = { subject: newId() };
  tracker.control.intercept = undefined;
  tracker.seen.length = 0;
});
const call = (target, tool, given, more) =>
  stack().execute({ ...mcpAction(target, tool, given), identity, ...more });
const file = (target, title, more) => call(target, 'create_issue', { title }, more);
const filed = (title) => tracker.issues.filter((one) => one === title).length;
const methods = () => tracker.seen.splice(0).map(({ method }) => method);
const callsSeen = () => tracker.seen.filter(({ method }) => method === 'tools/call');
const answerWith = (response, status, body) =>
  response
    .writeHead(status, { 'Content-Type': 'application/json' })
    .end(JSON.stringify({ jsonrpc: '2.0', ...body }));
const HANDSHAKE = ['server/discover', 'initialize', 'notifications/initialized'];

describe('a warm session', () => {
  test.each([
    ['tracker', HANDSHAKE],
    ['stateless', HANDSHAKE],
    ['modern', ['server/discover']],
  ])('with %s makes a later call one listing and the call', async (target, handshake) => {
    await file(target, newId());
    expect(methods()).toEqual([...handshake, 'tools/list', 'tools/call']);
    expect((await file(target, newId())).status).toBe('completed');
    expect(methods()).toEqual(['tools/list', 'tools/call']);
  });

  test("keeps the server's state for its caller, and for no other caller or tenant", async () => {
    const toggle = async (client, caller) => {
      const request = { ...mcpAction('everything', 'toggle-subscriber-updates', {}), identity: caller };
      return (await client.submit(request, '60s')).result.content[0].text.split(' ')[0];
    };
    const { client, status } = stack();
    expect([
      await toggle(client, identity),
      await toggle(client, { subject: newId() }),
      await toggle(client, { ...identity, onBehalfOf: 'ada' }),
      await toggle(stack().clientWith(status.token, 'other'), identity),
      await toggle(client, identity),
    ]).toEqual(['Started', 'Started', 'Started', 'Started', 'Stopped']);
  });

  test('is shared by calls that begin together, each of which gets its own answer', async () => {
    const titles = [newId(), newId(), newId(), newId()];
    tracker.issues.push(...titles.flatMap((title, count) => Array(count).fill(title)));
    const answers = await Promise.all(titles.map((title) => call('tracker', 'get_issue', { title })));
    expect(answers.map(({ result }) => result.structuredContent.count)).toEqual([0, 1, 2, 3]);
    expect(new Set(callsSeen().map(({ sessionId }) => sessionId)).size).toBe(1);
    expect(new Set(callsSeen().map(({ id }) => id)).size).toBe(4);
  });

  test.each(['tools/list', 'tools/call'])(
    'that has expired by %s is replaced, and the tool runs once',
    async (method) => {
      const title = newId();
      await file('tracker', newId());
      const [{ sessionId }] = callsSeen();
      tracker.control.intercept = (message) =>
        void (message?.method === method && tracker.sessions.delete(sessionId));
      expect(await file('tracker', title)).toMatchObject({ status: 'completed', effect: 'applied' });
      expect([filed(title), callsSeen().at(-1).sessionId === sessionId]).toEqual([1, false]);
    },
  );

  test('outlasts a moment in which the server is busy', async () => {
    await file('tracker', newId());
    tracker.control.intercept = (_, response) => response.writeHead(503).end();
    expect(await file('tracker', newId())).toMatchObject({
      effect: 'none',
      error: { code: 'target_unreachable' },
    });
    tracker.control.intercept = undefined;
    await file('tracker', newId());
    const [first, second] = callsSeen();
    expect(second.sessionId).toBe(first.sessionId);
  });

  test('that is replaced stays open for the call that is still running in it', async () => {
    const running = { ...mcpAction('tracker', 'create_issue', { title: newId(), mishap: 'hang' }), identity };
    const { operationId } = await stack().client.submit(running);
    const [{ sessionId }] = await eventually('the call', () => callsSeen().length > 0 && callsSeen());
    tracker.control.intercept = (message, response) =>
      message?.method === 'tools/list' &&
      response.req.headers['mcp-session-id'] === sessionId &&
      response.writeHead(500).end();
    expect((await file('tracker', newId())).status).toBe('completed');
    expect(tracker.sessions.has(sessionId)).toBe(true);
    await stack().client.cancel(operationId, '30s');
    await eventually("the old session's end", () => !tracker.sessions.has(sessionId));
  });

  test('that hangs is given up', async () => {
    await file('tracker', newId());
    const [{ sessionId }] = callsSeen();
    tracker.control.intercept = (message, { req }) => message && req.headers['mcp-session-id'] === sessionId;
    expect(await file('tracker', newId(), { timeoutMs: 500 })).toMatchObject({
      effect: 'none',
      error: { code: 'timeout' },
    });
    expect((await file('tracker', newId())).status).toBe('completed');
  });
});

describe('a call is sent once', () => {
  test('if the server closes its stream and lets it be resumed', async () => {
    const title = newId();
    expect((await call('resumable', 'create_issue', { title, mishap: 'pause' })).status).toBe('completed');
    expect([filed(title), methods().slice(-2)]).toEqual([1, ['tools/call', 'GET']]);
  });

  test.each([
    [
      'a redirect',
      'tracker',
      'unknown',
      (_, response) => response.writeHead(307, { Location: '/mcp' }).end(),
    ],
    ['404 in a session that lives', 'tracker', 'none', (_, response) => response.writeHead(404).end()],
    ['202 and no more', 'tracker', 'unknown', (_, response) => response.writeHead(202).end()],
    [
      "another request's answer",
      'modern',
      'unknown',
      (_, response) => answerWith(response, 200, { id: 0, result: {} }),
    ],
    [
      'a header mismatch',
      'modern',
      'none',
      ({ id }, response) =>
        answerWith(response, 400, { id, error: { code: -32_020, message: 'Header mismatch' } }),
    ],
  ])('if it gets %s', async (_, target, effect, answer) => {
    tracker.control.intercept = (message, response) =>
      message?.method === 'tools/call' && answer(message, response);
    const observation = await file(target, newId());
    expect([observation.effect, callsSeen().length]).toEqual([effect, 1]);
  });

  test.each([
    ['confirm', /elicitation/],
    ['postpone', /sent again/],
  ])('if %s asks for input, which leaves a write in doubt', async (tool, asked) => {
    const ref = newId();
    const { status, error } = await call('office', tool, { ref });
    expect([status, error.code, office.calls.filter((one) => one === ref)]).toEqual([
      'unknown',
      'tool_error',
      [ref],
    ]);
    expect(error.message).toMatch(/stopped to ask for input/);
    expect(error.message).toMatch(asked);
  });
});

test('a read that asks for input simply fails', async () => {
  expect(await call('reading', 'confirm', { ref: newId() })).toMatchObject({
    status: 'failed',
    effect: 'none',
    error: { message: expect.stringContaining('ask for input') },
  });
});

test.each([
  ['answers 500', (response) => response.writeHead(500).end()],
  ['hangs up', (response) => response.destroy()],
  ['answers with a page', (response) => response.writeHead(200, { 'Content-Type': 'text/html' }).end('<p>')],
])('an earlier server that %s at server/discover still works', async (_, answer) => {
  tracker.control.intercept = (message, response) =>
    message?.method === 'server/discover' && answer(response);
  expect((await file('tracker', newId())).status).toBe('completed');
});

test('a tool is called even if the server cannot list its tools', async () => {
  tracker.control.intercept = ({ id, method } = {}, response) =>
    method === 'tools/list' && answerWith(response, 200, { id, error: { code: -32_601, message: 'No' } });
  expect((await file('tracker', newId())).status).toBe('completed');
});

test("a server's schemas are not compiled, and one malformed tool does not hide the others", async () => {
  const outputSchema = { type: 'object', properties: { number: { type: 'string', pattern: '(' } } };
  const tools = [{ name: 'create_issue', inputSchema: { type: 'object' }, outputSchema }, { name: 'broken' }];
  tracker.control.intercept = ({ id, method }, response) =>
    method === 'tools/list' &&
    answerWith(response, 200, {
      id,
      result: { resultType: 'complete', ttlMs: 0, cacheScope: 'private', tools },
    });
  expect((await file('modern', newId())).status).toBe('completed');
  const { result } = await stack().execute({
    actionType: 'mcp',
    actionPayload: { target: 'modern', list: true },
  });
  expect(result).toMatchObject({ tools: ['create_issue'], skipped: [{ name: 'broken' }] });
});

test('an argument that the tool wants in a header is sent there, as text', async () => {
  const route = async (region) =>
    (await call('office', 'route', { ref: newId(), region })).result.content[0].text;
  expect([await route('west'), await route('a\r\nb: c')]).toEqual([
    'west',
    `=?base64?${btoa('a\r\nb: c')}?=`,
  ]);
});

describe('a task', () => {
  async function begin() {
    const ref = newId();
    const { operationId } = await stack().client.submit({
      ...mcpAction('office', 'print', { ref }),
      identity,
    });
    await eventually('the task', () => office.tasks.has(ref));
    return { operationId, task: office.tasks.get(ref) };
  }

  test('of 2025-11-25 is asked for where the tool needs one, and gives its result', async () => {
    const { status, result } = await call('everything', 'simulate-research-query', { topic: 'pears' });
    expect([status, result.content[0].text]).toEqual(['completed', expect.stringContaining('pears')]);
  });

  test('of 2026-07-28 is polled for its result', async () => {
    const { operationId, task } = await begin();
    await task.complete({ content: [{ type: 'text', text: 'printed' }] });
    expect((await stack().client.wait(operationId)).result.content).toEqual([
      { type: 'text', text: 'printed' },
    ]);
  });

  test('that fails is in doubt, whatever its error code', async () => {
    const { operationId, task } = await begin();
    await task.fail({ code: -32_602, message: 'out of paper' });
    expect(await stack().client.wait(operationId)).toMatchObject({
      status: 'unknown',
      error: { message: expect.stringContaining('out of paper') },
    });
  });

  test('is cancelled with its operation', async () => {
    const { operationId, task } = await begin();
    expect([(await stack().client.cancel(operationId, '30s')).status, task.signal.aborted]).toEqual([
      'unknown',
      true,
    ]);
  });
});

test('a worker that stops ends its sessions', async () => {
  await file('tracker', newId());
  expect(tracker.sessions.size).toBeGreaterThan(0);
  await stack().cli(['down']);
  expect(tracker.sessions.size).toBe(0);
});
