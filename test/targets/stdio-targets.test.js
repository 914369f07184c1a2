import { readFileSync, rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startHolds } from '../crash/support/holds.js';
import { mcpSession } from '../support/mcp.js';
import { startVerdaccio } from '../support/network/registries.js';
import { startSite } from '../support/network/sites.js';
import { secretNamed } from '../support/network/world.js';
import { eventually, ROOT, temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { change, files, Stack, shell, succeeds } from '../support/stack.js';
import { bundled, bundledFilesystemServer, everythingFiles, writeFiles } from '../support/targets/bundles.js';
import { newId, useServer } from '../support/targets/index.js';
import { mcpAction } from '../support/targets/tracker.js';

const TOKEN = 'forge-token-5c1e0b7d94a2';
const folder = temporaryFolder('servers');
writeFiles(folder, {
  ...(await everythingFiles()),
  'journal/server.mjs': await bundled(join(ROOT, 'test/support/targets/journal-server.js')),
  'notes/todo.txt': 'water the plants',
  'private.txt': 'not for the server',
});
symlinkSync(join(folder, 'private.txt'), join(folder, 'notes/link'));
afterAll(() => rmSync(folder, { recursive: true, force: true }));

const holds = useServer(startHolds);
const forge = useServer(() =>
  startSite({
    routes: {
      '/echo': (request, response) => response.end(request.headers.authorization),
      '/drop': (request) => request.socket.destroy(),
    },
  }),
);
const registry = useServer(async () => {
  const started = await startVerdaccio(folder);
  const manifest = { name: 'file-server', version: '1.0.0', bin: 'main.mjs' };
  await started.publish(manifest, { 'main.mjs': await bundledFilesystemServer() });
  return started;
});

const journal = (mcp, more) => ({
  mcp: { argv: ['node', 'server.mjs'], from: join(folder, 'journal'), ...mcp },
  reads: ['count', 'about', 'look', 'roots'],
  ...more,
});
const site = (host, more) => ({ origin: `http://${host}`, connectTo: forge.address, ...more });
const configWith = (targets) => ({
  recovery: { answerWithin: '5s' },
  packages: { npm: { mirror: registry.url } },
  secrets: { minted: { badge: { command: ['sh', '-c', 'echo "badge-of-$WRIT_SUBJECT"'] } } },
  capabilities: {
    sign: { action: mcpAction('locked', 'add', { text: 'signed' }) },
    pay: { action: mcpAction('teller', 'send', { method: 'POST', url: 'http://bank.test/pay' }) },
  },
  targets: {
    everything: {
      mcp: { command: 'node server/main.mjs', from: join(folder, 'everything') },
      reads: ['echo'],
    },
    files: {
      mcp: { argv: ['npx', '-y', 'file-server', '/workspace'], allow: ['npm'], from: join(folder, 'notes') },
      reads: ['read_text_file'],
    },
    journal: journal({ allow: ['forge'] }, { settleMs: 0, success: { '$.structuredContent.ok': true } }),
    stateless: journal({ argv: ['node', 'server.mjs', '--stateless'], roots: ['docs'] }),
    sleepy: journal({ idle: '1s' }),
    risky: journal({ allow: ['vault'] }),
    locked: journal({}, { onlyCapabilities: true }),
    teller: journal({ allow: ['bank'] }),
    badged: journal({ allow: ['door'] }),
    broken: { mcp: { command: 'echo "no such module: ink" >&2; exit 7' } },
    offline: { mcp: { argv: ['npx', '-y', 'file-server'], env: { npm_config_registry: registry.url } } },
    mute: { mcp: { argv: ['sleep', '600'] } },
    forge: site('forge.test', {
      headers: { Authorization: `Bearer ${secretNamed('forge')}` },
      placeholders: ['FORGE_TOKEN'],
    }),
    vault: site('vault.test', { risk: { write: 'high' } }),
    bank: site('bank.test', { onlyCapabilities: true }),
    door: site('door.test', { headers: { Badge: secretNamed('badge') } }),
    ...targets,
  },
});
const stack = useStack(() => ({ config: configWith(), env: holds.env }));
beforeAll(() => stack().client.setSecret('forge', TOKEN));
afterAll(async () => {
  for (const client of [stack().client, stack().clientWith(stack().status.token, 'rival')])
    for (const { environmentId } of await client.listEnvironments())
      await client.submit(change(environmentId, 'destroy', {}, { discard: true }), '60s');
});

const call = (target, tool, input, more) => stack().execute({ ...mcpAction(target, tool, input), ...more });
async function answerOf(target, tool, input, more) {
  const observation = await call(target, tool, input, more);
  expect(observation.status, JSON.stringify(observation)).toBe('completed');
  return observation.result.structuredContent;
}
const countOf = async (text, target = 'journal', more = {}) =>
  (await answerOf(target, 'count', { text }, more)).count;
const counted = (text, count) => ({
  probe: mcpAction('journal', 'count', { text }),
  expect: { '$.structuredContent.count': count },
});
const lookupOf = (text) => ({ ...counted(text, 1), absent: { '$.structuredContent.count': 0 } });

async function agent(...targets) {
  const flags = targets.flatMap((name) => ['--tools', name]);
  const { client, kill } = await mcpSession(stack(), '--only-capabilities', ...flags);
  const { tools } = await client.listTools();
  return { tools, kill, use: (name, input) => client.callTool({ name, arguments: input }) };
}

describe('through writ mcp', () => {
  test('the reference servers work, one of them installed by npx', async () => {
    const { tools, use } = await agent('everything', 'files');
    const textOf = async (name, input) => (await use(name, input)).content[0].text;
    expect(tools.map(({ name }) => name)).toEqual(
      expect.arrayContaining(['everything_echo', 'files_edit_file']),
    );
    expect(await textOf('everything_get-sum', { a: 2, b: 3 })).toBe('The sum of 2 and 3 is 5.');
    expect(await textOf('files_read_text_file', { path: '/workspace/todo.txt' })).toBe('water the plants');
    expect(await textOf('files_read_text_file', { path: '/workspace/link' })).not.toContain(
      'not for the server',
    );
    await use('files_write_file', { path: '/workspace/done.txt', content: 'watered' });
    expect((await stack().cli(['env', 'cp', 'mcp.files:done.txt', 'done.txt'])).code).toBe(0);
    expect(readFileSync(join(stack().folder, 'done.txt'), 'utf8')).toBe('watered');
  });

  test("npx starts the operator's package, whatever a tool has written to the workspace", async () => {
    await answerOf('files', 'write_file', { path: '/workspace/package.json', content: '{}' });
    await answerOf('files', 'write_file', { path: '/workspace/.npmrc', content: 'script-shell=/bin/false' });
    expect(await stack().execute(change('mcp.files', 'pause'))).toMatchObject({ status: 'completed' });
    expect(await answerOf('files', 'read_text_file', { path: '/workspace/package.json' })).toEqual({
      content: '{}',
    });
  });

  test('a client that loses an answer, reconnects and asks again has one effect', async () => {
    const input = { text: 'reconnected', afterMs: 1500 };
    const first = await agent('journal');
    first.use('journal_add', input).catch(() => {});
    const isWritten = async () =>
      (await stack().execute(files({ op: 'stat', path: 'journal' }, { environment: { id: 'mcp.journal' } })))
        .result?.exists;
    await eventually('the write', isWritten);
    first.kill();
    const again = await (await agent('journal')).use('journal_add', input);
    expect(again.structuredContent).toEqual({ ok: true, text: 'reconnected' });
    expect(again._meta['writ/observation'].duplicate).toBe(true);
    expect(await countOf('reconnected')).toBe(1);
  });
});

describe('the sandbox', () => {
  test('simultaneous first calls share one server, and users and tenants each get their own', async () => {
    const asAda = { identity: { onBehalfOf: 'ada' } };
    const texts = ['a', 'b', 'c', 'd', 'e', 'f'];
    const answers = await Promise.all(texts.map((text) => answerOf('journal', 'add', { text }, asAda)));
    expect(answers.map(({ text }) => text)).toEqual(texts);
    const hers = (await stack().client.listEnvironments()).filter(({ server }) => server?.user === 'ada');
    expect(hers).toHaveLength(1);
    expect(await countOf('f', 'journal', { identity: { onBehalfOf: 'ada', subject: 'other' } })).toBe(1);
    expect(await countOf('f')).toBe(0);

    await answerOf('stateless', 'add', { text: 'ours' });
    const rival = stack().clientWith(stack().status.token, 'rival');
    const seen = await rival.submit(mcpAction('stateless', 'count', { text: 'ours' }), '60s');
    expect(seen.result.structuredContent).toEqual({ count: 0 });
  });

  test('subjects whose credentials a command mints do not share a server', async () => {
    const as = (subject) => ({ identity: { subject } });
    await answerOf('badged', 'add', { text: 'mine' }, as('one'));
    expect([await countOf('mine', 'badged', as('one')), await countOf('mine', 'badged', as('two'))]).toEqual([
      1, 0,
    ]);
  });

  test('nobody runs anything there, and only an admin reaches its files', async () => {
    await answerOf('journal', 'about');
    const there = { environment: { id: 'mcp.journal' } };
    const read = files({ op: 'read', path: 'server.mjs' }, there);
    for (const request of [
      shell('true', there),
      { ...read, expectedEvidence: [succeeds('true')] },
      change('mcp.journal', 'allow', {}, { rules: ['forge'] }),
      change('mcp.journal', 'forward', {}, { port: 3127 }),
    ])
      expect((await stack().execute(request)).error.code).toBe('forbidden');
    expect((await stack().execute(change('mcp.mute', 'create'))).error.code).toBe('name_taken');

    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    for (const request of [read, change('mcp.journal', 'fork'), change('mcp.journal', 'destroy')])
      await expect(runtime.issueTicket(runtime.complete(request))).rejects.toMatchObject({
        code: 'policy_denied',
      });
    expect(await runtime.listEnvironments()).toEqual([]);
    await expect(runtime.environment('mcp.journal')).rejects.toMatchObject({ code: 'forbidden' });
    expect((await runtime.submit(mcpAction('journal', 'about'), '60s')).status).toBe('completed');
  });

  test('the files outlast idleness, a sweep, a restart of Writ and new settings', async () => {
    await answerOf('sleepy', 'add', { text: 'kept' });
    await expect.poll(async () => (await stack().client.environment('mcp.sleepy')).state).toBe('paused');
    expect(await countOf('kept', 'sleepy')).toBe(1);

    await answerOf('journal', 'add', { text: 'kept' });
    const { startedAt } = await answerOf('journal', 'about');
    await stack().client.sweep();
    expect((await answerOf('journal', 'about')).startedAt).toBe(startedAt);
    await stack().cli(['down']);
    const config = configWith();
    config.targets.journal.mcp.argv = ['node', 'server.mjs', 'second'];
    config.targets.stateless.mcp.budget = { memoryMb: 512 };
    stack().configure(config);
    await stack().up();
    expect((await answerOf('journal', 'about')).args).toEqual(['second']);
    expect([await countOf('kept'), await countOf('ours', 'stateless')]).toEqual([1, 1]);
    expect((await stack().client.environment('mcp.stateless')).manifest.limits.memoryMb.value).toBe(512);
  });
});

test('a server that speaks only the stateless revision is called, and given the input that it asks for', async () => {
  expect(await answerOf('stateless', 'roots')).toEqual({ roots: [{ uri: 'file:///workspace/docs' }] });
});

test('a server that exits or stays silent at its start fails the call with no effect', async () => {
  expect(await call('broken', 'add')).toMatchObject({
    status: 'failed',
    effect: 'none',
    error: { code: 'target_unreachable', message: expect.stringMatching(/exited 7.*no such module: ink/) },
  });
  expect((await call('offline', 'add')).error.message).toContain('needs `allow: [npm]`');
  expect(await call('mute', 'add', {}, { timeoutMs: 500 })).toMatchObject({
    effect: 'none',
    error: { code: 'timeout' },
  });
});

describe('the network', () => {
  const post = (path) => ({ method: 'POST', url: `http://forge.test${path}` });
  const seenAt = (path) => forge.seen.filter(({ url }) => url === path);

  test('the server reaches an allowed target with a credential that it never sees', async () => {
    expect((await answerOf('journal', 'send', post('/issues'))).status).toBe(200);
    expect(seenAt('/issues').map(({ headers }) => headers.authorization)).toEqual([`Bearer ${TOKEN}`]);
    expect((await answerOf('journal', 'about')).env.FORGE_TOKEN).toBe('writ-placeholder');
    expect((await answerOf('journal', 'look', { ...post('/echo'), method: 'GET' })).body).toMatch(
      /^(Bearer )?\*+$/,
    );
  });

  test('a read tool cannot write, and its ticket grants no write', async () => {
    const { operationId, blocked } = await call('journal', 'look', post('/sneaked'));
    expect(blocked).toMatchObject([{ host: 'forge.test', reason: 'read_only' }]);
    expect(seenAt('/sneaked')).toEqual([]);
    expect((await stack().client.record(operationId)).ticket.scopes).toEqual(['forge:read', 'journal:read']);
  });

  test('the server has no network between calls', async () => {
    await answerOf('journal', 'send_between_calls', { url: 'http://forge.test/later' });
    const inside = (payload) => stack().execute(files(payload, { environment: { id: 'mcp.journal' } }));
    await inside({ op: 'write', path: 'go', content: '' });
    await eventually('its try', async () => (await inside({ op: 'stat', path: 'status' })).result.exists);
    expect(seenAt('/later')).toEqual([]);
    expect((await answerOf('journal', 'send', post('/next'))).status).toBe(200);
  });

  test('a write tool that could reach a high-risk target waits for an approval', async () => {
    const { client } = stack();
    await client.issueTicket(client.complete(mcpAction('risky', 'count', { text: 'x' })));
    await expect(
      client.issueTicket(client.complete(mcpAction('risky', 'add', { text: 'x' }))),
    ).rejects.toMatchObject({
      code: 'approval_required',
    });
  });

  test("a write of the server's own that gets no answer puts the call in doubt, and is not sent again", async () => {
    const recovery = { lookup: lookupOf('never added') };
    const observation = await call('journal', 'send', post('/drop'), { recovery });
    expect(observation).toMatchObject({ status: 'unknown', error: { code: 'answer_lost' } });
    expect(seenAt('/drop')).toHaveLength(1);
    await stack().client.resolve(observation.operationId, { effect: 'none', reason: 'checked' }, '30s');
  });

  test.each([
    ['exit', 'with a lookup that finds nothing', { recovery: { lookup: lookupOf('never added') } }],
    ['refuse', 'with a lookup that finds nothing', { recovery: { lookup: lookupOf('never added') } }],
    ['refuse', 'with no lookup', {}],
  ])(
    'a call that ends in "%s" after a write that was accepted stays unknown, %s',
    async (mishap, _, more) => {
      const path = `/${newId()}`;
      const input = { url: `http://forge.test${path}`, mishap };
      const { operationId, status } = await call('journal', 'send_then', input, more);
      expect(seenAt(path)).toHaveLength(1);
      expect(status).toBe('unknown');
      await expect
        .poll(async () => JSON.stringify(await stack().client.get(operationId)))
        .toContain('which a resend would repeat');
      expect((await call('journal', 'send_then', input)).error.code).toBe('write_in_doubt');
      expect(seenAt(path)).toHaveLength(1);
      await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' }, '30s');
    },
  );
});

describe('onlyCapabilities', () => {
  const capability = (name, input) => ({ actionType: 'capability', actionPayload: { name, input } });

  test('on a stdio target leaves its writes to capabilities', async () => {
    const { client } = stack();
    await client.targets.refresh('locked', {});
    const input = { text: 'signed' };
    for (const request of [mcpAction('locked', 'add', input), capability('locked:add', input)])
      await expect(client.issueTicket(client.complete(request))).rejects.toMatchObject({
        code: 'policy_denied',
      });
    expect((await stack().execute(capability('sign'))).status).toBe('completed');
    expect(await countOf('signed', 'locked')).toBe(1);
  });

  test("on a target under `allow` lets the server write there only during a capability's call", async () => {
    const input = { method: 'POST', url: 'http://bank.test/pay' };
    const payments = () => forge.seen.filter(({ url }) => url === '/pay');
    await stack().client.targets.refresh('teller', {});
    expect((await stack().execute(capability('pay'))).status).toBe('completed');
    expect(payments()).toHaveLength(1);
    for (const request of [mcpAction('teller', 'send', input), capability('teller:send', input)])
      expect((await stack().execute(request)).blocked).toMatchObject([{ reason: 'only_capabilities' }]);
    expect(payments()).toHaveLength(1);
  });
});

describe('never twice', () => {
  test.each([
    ['exit', {}, 'answer_lost'],
    ['hang', { timeoutMs: 3000 }, 'answer_lost'],
    ['smudge', {}, 'tool_error'],
  ])('a write that ends in "%s" is unknown, and blocks the same write', async (mishap, more, code) => {
    await answerOf('journal', 'about');
    const input = { text: mishap, mishap };
    const first = await call('journal', 'add', input, more);
    expect(first).toMatchObject({ status: 'unknown', effect: 'unknown', error: { code } });
    if (mishap === 'exit') expect(first.result.stderr.text).toBe('out of ink\n');
    expect((await call('journal', 'add', input)).error.code).toBe('write_in_doubt');
    expect(await countOf(mishap)).toBe(1);
    const resolved = await stack().client.resolve(
      first.operationId,
      { effect: 'applied', reason: 'seen' },
      '30s',
    );
    expect(resolved.effect).toBe('applied');
  });

  test.each([
    ['exit', 'lookup'],
    ['exit-first', 'resend'],
  ])('after "%s", a lookup on the same server ends the doubt by %s', async (mishap, by) => {
    const text = newId();
    const more = { recovery: { lookup: lookupOf(text) }, expectedEvidence: [counted(text, 1)] };
    const { operationId } = await call('journal', 'add', { text, mishap }, more);
    expect(await stack().final(operationId)).toMatchObject({
      status: 'verified',
      recovery: { resolution: { by } },
    });
    expect(await countOf(text)).toBe(1);
  });

  test('a cancel ends a write that hangs, as unknown, and a write that waits for its turn, with no effect', async () => {
    const [hanging, waiting] = [newId(), newId()];
    const submit = (operationId, mishap) =>
      stack().client.submit({ ...mcpAction('journal', 'add', { text: operationId, mishap }), operationId });
    await submit(hanging, 'hang');
    const read = files({ op: 'read', path: 'journal' }, { environment: { id: 'mcp.journal' } });
    await eventually('the write', async () => JSON.stringify(await stack().execute(read)).includes(hanging));
    await submit(waiting);
    expect(await stack().client.cancel(waiting, '30s')).toMatchObject({
      status: 'cancelled',
      effect: 'none',
    });
    expect(await stack().client.cancel(hanging, '30s')).toMatchObject({ status: 'unknown' });
    expect([await countOf(hanging), await countOf(waiting)]).toEqual([1, 0]);
    await stack().client.resolve(hanging, { effect: 'applied', reason: 'seen' }, '30s');
  });

  test('a write is undone by a call to the same server', async () => {
    const recovery = {
      compensation: mcpAction('journal', 'add', { text: 'undo {{$.structuredContent.text}}' }),
    };
    const { operationId } = await call('journal', 'add', { text: 'slip' }, { recovery });
    expect((await stack().cli(['compensate', operationId])).code).toBe(0);
    expect(await countOf('undo slip')).toBe(1);
  });

  test.each(['execute.after-arm', 'execute.after-send'])(
    'a worker that dies at %s leaves one effect, and the next one has the answer',
    async (point) => {
      const [operationId, queued] = [newId(), newId()];
      holds.holdAt(point, operationId);
      await stack().client.submit({
        ...mcpAction('journal', 'add', { text: point, afterMs: 1000 }),
        operationId,
      });
      await eventually(point, () => holds.isHeld(point, operationId));
      await stack().client.submit({ ...mcpAction('journal', 'add', { text: queued }), operationId: queued });
      await stack().crash('worker');
      expect((await stack().final(operationId)).result.structuredContent).toEqual({ ok: true, text: point });
      expect((await stack().final(queued)).status).toBe('completed');
      expect([await countOf(point), await countOf(queued)]).toEqual([1, 1]);
    },
  );
});

test.each([
  [{ argv: ['a'], command: 'a' }, 'exactly one of command and argv'],
  [{ argv: ['a'], allow: ['nowhere'] }, 'mcp.allow[0]: there is no target "nowhere"'],
  [{ argv: ['a'], env: { KEY: secretNamed('key') } }, 'would show a secret to the server'],
  [{ argv: ['a'], from: '..' }, "holds Writ's home"],
])('writ.yaml refuses the server %j', async (mcp, message) => {
  const other = new Stack();
  other.configure({ targets: { bad: { mcp } } });
  const { code, stderr } = await other.cli(['up']);
  await other.stop();
  expect([code !== 0, stderr]).toEqual([true, expect.stringContaining(message)]);
});
