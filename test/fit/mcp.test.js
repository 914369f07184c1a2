import { once } from 'node:events';
import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { StreamableHTTPClientTransport } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { PNG } from 'pngjs';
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
import { repositoryWith } from '../support/repositories.js';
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
      'diff',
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

  test('the whole tool list fits in 6 KB, and names every browser step', async () => {
    const { tools } = await (await overStdio()).client.listTools();
    const own = tools.filter(({ name }) => !name.startsWith('capability_'));
    expect(Buffer.byteLength(JSON.stringify({ tools: own }))).toBeLessThanOrEqual(6000);
    const { error } = await (await overStdio()).call('browser', { steps: [{}] });
    const steps = /exactly one of ([\w, ]+)/.exec(error.message)[1].split(', ');
    const { description } = own.find(({ name }) => name === 'browser');
    expect([steps.length > 10, steps.filter((step) => !description.includes(`{${step}:`))]).toEqual([
      true,
      [],
    ]);
  });

  test('a model reads plain text: only the content, and a note where there is something to know', async () => {
    const { call } = await overStdio();
    const shown = async (tool, given) => (await call(tool, given)).shown;
    const files = (op, path, more) => shown('files', { op, path, ...more });
    expect(await shown('shell', { command: 'seq 9000 > n; mkdir d; echo \'"a"\'', cwd: null })).toBe(
      '"a"\n[exit 0]',
    );
    expect(await call('shell', { command: 'printf out; echo err >&2; exit 3' })).toMatchObject({
      isError: true,
      shown: 'out\n[stderr]\nerr\n[exit 3]',
    });
    expect(await shown('shell', { command: 'cat n' })).toMatch(
      /9000\n\[stdout was cut; all .*: artifact:\S+\]\n\[exit 0\]$/,
    );
    expect(await shown('shell', { command: 'true', verify: 'echo wrong; false' })).toMatch(
      /evidence_failed.*\[check failed: verify\]\nwrong/s,
    );
    expect(await shown('shell', { command: 'sleep 99', background: true })).toMatch(
      /^\[still running.*operationId \S+\]$/,
    );

    expect(await files('write', 'd/a.js', { content: 'let a = 1;\n' })).toBe('[written, 11 bytes]');
    expect(await files('edit', 'd/a.js', { oldText: ' = 1', newText: '', content: '' })).toBe(
      '[1 replacement]',
    );
    expect(await files('edit', 'd/a.js', { oldText: 'b', newText: 'c' })).toMatch(
      /^\[failed: patch_rejected: .*not in it/,
    );
    await files('patch', 'd/a.js', { content: '@@\n let a;\n+let b;' });
    expect(await files('read', 'd/a.js')).toBe('let a;\nlet b;\n');
    expect(await files('read', 'n', { startLine: 7, endLine: 8 })).toBe('7\n8\n[lines 7-8 of 9000]');
    expect(await files('read', 'n')).toMatch(
      /^1\n2\n.*\n(\d+)\n\[lines 1-\1 of 9000; next: startLine \d+\]$/s,
    );
    expect(await files('search', '.', { pattern: 'let|^777$' })).toBe(
      'd/a.js\n1:let a;\n2:let b;\nn\n777:777',
    );
    expect(await files('search', 'n', { pattern: '.' })).toMatch(
      /\n100:100\n\[9000 in all; next: offset 100\]$/,
    );
    expect([await files('list'), await files('read', 'gone')]).toEqual(['d/\nn', '[no such file or folder]']);
    expect(await files('list', '.', { oldText: 'a' })).toMatch(/^\[invalid_request: .*oldText/s);
  });

  test("a model sees an image file, and a page's errors", async () => {
    const { call } = await overStdio();
    const data = PNG.sync.write(new PNG({ width: 4, height: 4 })).toString('base64');
    const html = '<button>Buy</button><script>cart.add()</script>';
    await call('shell', {
      command: `echo ${data} | base64 -d > plot; head -c 9 /dev/zero > zeros.png; echo '${html}' > index.html
        python3 -m http.server 8000 2>/dev/null & until curl -s localhost:8000; do sleep 0.1; done`,
    });
    expect((await call('files', { op: 'read', path: 'plot' })).content).toEqual([
      { type: 'image', mimeType: 'image/png', data },
    ]);
    expect((await call('files', { op: 'read', path: 'zeros.png' })).shown).toBe('[a binary file of 9 B]');
    expect((await call('browser', { steps: [{ goto: 'http://localhost:8000' }] })).shown).toMatch(
      /^\[untrusted page http:.*status 200.*\]\n.*button "Buy" \[ref=e\d\]\n\[page error: Uncaught ReferenceError: cart .*\]$/,
    );
  });

  test("diff shows the session's changes, a page at a time, and `writ apply` brings them home after its end", async () => {
    const folder = repositoryWith(join(stack().folder, 'project'), { a: 'one\n' });
    const { client, call } = await overStdio('--from', folder);
    expect((await call('diff')).shown).toBe('[no changes]');
    const { operationId } = await call('files', { op: 'edit', path: 'a', oldText: 'one', newText: 'two' });
    expect((await call('diff')).shown).toMatch(/^diff --git a\/a b\/a\n.*\n-one\n\+two\n$/s);
    await call('shell', { command: 'seq 9000 > n' });
    const [, offset] = /next: offset (\d+)\]$/.exec((await call('diff')).shown);
    expect((await call('diff', { offset: Number(offset) })).shown).toMatch(/\n\+9000\n$/);

    const { environmentId } = (await stack().client.record(operationId)).placement;
    await client.close();
    await eventually(
      'its end',
      async () => (await stack().client.environment(environmentId)).state === 'destroyed',
    );
    expect((await stack().cli(['apply', environmentId])).code).toBe(0);
    expect(readFileSync(join(folder, 'a'), 'utf8')).toBe('two\n');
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
    expect(posted.shown).toMatch(/\[blocked bare.test: read_only.*`writ env allow \S+ bare\S*`\]/);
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
    expect((await call('operation', { operationId })).shown).toMatch(/\[unknown: .*\[effect: unknown/s);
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

  test("a client that would show structured content in place of the text gets none, except a capability's", async () => {
    const { client, call } = await sessionOver(
      new StreamableHTTPClientTransport(new URL(url)),
      'claude-code',
    );
    expect(await client.callTool({ name: 'shell', arguments: { command: 'echo hello' } })).toEqual({
      isError: false,
      content: [{ type: 'text', text: 'hello\n[exit 0]' }],
    });
    expect((await call('capability_order', { ref: newId() })).status).toBe('completed');
    await client.close();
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
