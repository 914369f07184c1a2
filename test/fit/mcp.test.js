import { once } from 'node:events';
import { join } from 'node:path';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { mcpSession, sessionOver } from '../support/mcp.js';
import {
  eventually,
  LTS_BIN,
  ltsObstacle,
  processesWith,
  ROOT,
  run,
  uniqueSeconds,
} from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { mishaps, order, startShop } from '../support/targets/shop.js';
import { targetsAt } from '../support/tenant.js';

const shop = useServer(startShop);
const ordering = (target) => {
  const { actionType, actionPayload } = order(target, '{{input.ref}}');
  return {
    description: 'Orders pears.',
    input: { required: ['ref'], properties: { ref: { type: 'string' } } },
    action: { actionType, actionPayload },
  };
};
const stack = useStack(() => ({
  config: {
    targets: targetsAt(shop),
    capabilities: { order: ordering('bare'), pay: ordering('bank') },
    recovery: { answerWithin: '1s' },
  },
}));

const overStdio = (...flags) => mcpSession(stack(), ...flags);

describe('over stdio', () => {
  test('shell, files and browser share one workspace, which is saved and gone when the client leaves', async () => {
    const { client, call } = await overStdio('--user', 'ada');
    expect((await client.listTools()).tools.map(({ name }) => name)).toEqual([
      'shell',
      'files',
      'browser',
      'artifact',
      'operation',
      'capability_order',
      'capability_pay',
    ]);
    await call('files', { op: 'write', path: 'index.html', content: '<h1>Pears</h1>' });
    const checked = await call('shell', {
      command: 'seq 20000 | sed s/$/ä/ > long',
      verify: 'test -s long',
      collect: ['long'],
    });
    expect(checked).toMatchObject({ isError: false, status: 'verified' });
    let text = '';
    for (let offset = 0; offset !== undefined; ) {
      const page = await call('artifact', { uri: checked.artifacts[0].uri, offset });
      [text, offset] = [text + page.text, page.nextOffset];
    }
    expect(text).toBe(Array.from({ length: 20_000 }, (_, at) => `${at + 1}ä\n`).join(''));

    const { operationId } = await call('shell', {
      command: 'python3 -u -m http.server 8000',
      background: true,
    });
    await eventually('the server', async () =>
      (await call('operation', { operationId, op: 'output' })).result.stdout.text.includes('Serving'),
    );
    const seen = await call('browser', { steps: [{ goto: 'http://localhost:8000' }, { screenshot: true }] });
    expect([seen.result.text, seen.content[1].mimeType]).toEqual(['Pears', 'image/png']);
    const { identity, placement } = await stack().client.record(operationId);
    expect(identity).toEqual({ tenant: 'local', subject: 'mcp', onBehalfOf: 'ada' });
    await client.close();
    await eventually(
      'its end',
      async () => (await stack().client.environment(placement.environmentId)).snapshot,
    );
  });

  test('the model sees no ticket, and cannot widen its network, budget or identity, or read what is not its own', async () => {
    const { call } = await overStdio('--allow', 'bare:read', '--timeout', '2s');
    const ref = newId();
    for (const more of [
      { environment: { network: { mode: 'audited' } } },
      { identity: { subject: 'root' } },
      { resourceBudget: { cpu: 8 } },
    ])
      expect(await call('shell', { command: 'true', ...more })).toMatchObject({
        isError: true,
        error: { code: 'invalid_request' },
      });
    const posted = await call('shell', {
      command: `env; curl -sf -d '{"ref":"${ref}"}' http://bare.test/orders`,
    });
    expect([posted.blocked[0].reason, shop.of(ref).sends]).toEqual(['read_only', []]);
    expect(JSON.stringify(posted)).not.toMatch(new RegExp(`eyJ|${stack().status.token}`));
    expect((await call('shell', { command: 'sleep 30', timeoutSeconds: 600 })).error.code).toBe('timeout');

    const { operationId, result } = await stack().execute(shell('echo private'));
    const { uri } = result.stdout;
    await call('shell', { command: `echo ${uri}` });
    for (const [name, given] of [
      ['artifact', { uri }],
      ['operation', { operationId }],
      ['browser', { steps: [{ upload: 'input', files: { f: { uri } } }] }],
    ])
      expect((await call(name, given)).error.code).toBe('not_found');
  });

  test('the same call again is the same operation while it waits for an approval or is unknown', async () => {
    const [{ client, call }, paid, lost] = [await overStdio('--only-capabilities'), newId(), newId()];
    await expect(call('shell', { command: 'true' })).rejects.toThrow(/List the tools/);
    expect((await client.listTools()).tools.at(-1).inputSchema.required).toEqual(['ref']);
    await stack().client.approvals.approve((await call('capability_pay', { ref: paid })).error.approvalId);
    expect((await call('capability_pay', { ref: paid })).status).toBe('completed');
    shop.of(lost).plan.push(mishaps.dropAnswer);
    const [first, again] = [
      await call('capability_order', { ref: lost }),
      await call('capability_order', { ref: lost }),
    ];
    expect([again.status, again.operationId, shop.of(lost).sends.length]).toEqual([
      'unknown',
      first.operationId,
      1,
    ]);
    await stack().client.resolve(first.operationId, { effect: 'applied', reason: 'seen' });
  });

  test('a call that the client gave up on, and makes again, is sent once', async () => {
    const [{ call }, ref, stop] = [await overStdio(), newId(), new AbortController()];
    shop.of(ref).plan.push((send) => stop.abort(send.apply()));
    await expect(call('capability_order', { ref }, { signal: stop.signal })).rejects.toThrow();
    const { status, operationId } = await call('capability_order', { ref });
    expect([status, shop.of(ref).sends.length]).toEqual(['unknown', 1]);
    await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' });
  });

  test("in the operator's environment a session runs a bounded number of things, which end with it", async () => {
    await stack().cli(['env', 'create', '--name', 'lent']);
    const [{ client, call }, seconds] = [await overStdio('--env', 'lent'), uniqueSeconds()];
    const start = () => call('shell', { command: `sleep ${seconds}`, background: true });
    for (let count = 0; count < 16; count++) await start();
    expect((await start()).error.code).toBe('quota_exceeded');
    await client.close();
    await eventually('their end', () => processesWith(seconds).length === 0);
    expect((await stack().json(['env', 'destroy', 'lent'])).status).toBe('completed');
  });

  test('a long command reports progress, and a cancel ends it; a paused environment is resumed', async () => {
    const [{ call }, seconds, stop] = [await overStdio(), uniqueSeconds(), new AbortController()];
    const onprogress = ({ message }) => message === 'begun' && stop.abort();
    await expect(
      call('shell', { command: `echo begun | tee f; sleep ${seconds}` }, { signal: stop.signal, onprogress }),
    ).rejects.toThrow(/abort/);
    await eventually('its end', () => processesWith(seconds).length === 0);
    const [{ environmentId }] = await stack().client.listEnvironments();
    await stack().cli(['env', 'pause', environmentId]);
    expect((await call('files', { op: 'read', path: 'f' })).result.text).toBe('begun\n');
  });

  test.each([
    [['--allow', 'no such rule'], /allow/],
    [['--env', 'dev', '--allow', 'npm'], /as it is/],
    [['--env', 'absent'], /absent/],
  ])('%j is refused at the start', async (flags, message) => {
    expect(await stack().cli(['mcp', ...flags])).toMatchObject({
      code: 2,
      stdout: '',
      stderr: expect.stringMatching(message),
    });
  });
});

describe('over HTTP', () => {
  let server;
  let url;
  beforeAll(async () => {
    server = stack().spawn(['mcp', '--http']);
    url = String((await once(server.stdout, 'data'))[0]).trim();
  });
  afterAll(async () => {
    server.kill();
    await once(server, 'exit');
  });

  test('each session has its own workspace, and the URL is the key', async () => {
    const [first, second] = await Promise.all(
      [1, 2].map(() => sessionOver(new StreamableHTTPClientTransport(new URL(url)))),
    );
    await first.call('shell', { command: 'touch mine' });
    expect([
      (await first.call('shell', { command: 'ls' })).result.stdout.text,
      (await second.call('shell', { command: 'ls' })).result.stdout.text,
    ]).toEqual(['mine\n', '']);
    await Promise.all([first, second].map(({ client }) => client.close()));
    expect((await fetch(new URL('/mcp', url), { method: 'POST' })).status).toBe(404);
    expect((await fetch(url, { method: 'POST', headers: { Origin: 'https://site.test' } })).status).toBe(403);
  });

  // The others call tools, resources and prompts that only the suite's own reference server has.
  describeUnless(ltsObstacle(), 'the conformance suite', () => {
    test.each([
      'server-initialize',
      'ping',
      'logging-set-level',
      'tools-list',
      'server-sse-multiple-streams',
      'dns-rebinding-protection',
    ])('passes %s', async (scenario) => {
      const suite = [
        join(LTS_BIN, 'node'),
        join(ROOT, 'node_modules/.bin/conformance'),
        'server',
        '--url',
        url,
        '--scenario',
        scenario,
      ];
      expect(await run(suite, { cwd: stack().folder })).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/Passed: ([1-9]\d*)\/\1, 0 failed/),
      });
    });
  });
});
