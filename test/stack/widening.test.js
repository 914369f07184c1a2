import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { Writ } from '../../dist/client/index.js';
import { background, change, toProcess, useEnvironments } from '../support/environments.js';
import { mcpSession } from '../support/mcp.js';
import { useWorld } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';

const POLICY = `permit (principal, action, resource);
@reason("no command may reach the vault")
forbid (principal, action == Action::"shell", resource == Target::"vault");`;

const world = useWorld();
const stack = useStack(() => {
  const target = (origin, more) => ({ origin, connectTo: world.secure.address, ...more });
  writeFileSync(join(world.folder, 'policy.cedar'), POLICY);
  return world.stackOptions({
    targets: {
      shop: target('https://shop.test', { headers: { 'X-Key': 'key-of-the-shop' } }),
      bank: target('https://git.test', { risk: { write: 'high' } }),
      vault: target('https://cdn.example.test'),
    },
    policy: { files: [join(world.folder, 'policy.cedar')] },
  });
});
const create = useEnvironments(stack);
const allowlist = (...allow) => ({ network: { mode: 'allowlist', allow } });
const allow = (id, ...rules) => change(id, 'allow', {}, { rules });
const seen = () => world.secure.seen.map(({ method, url }) => `${method} ${url}`);

/** Starts a command that calls curl whenever it is asked, and returns a way to ask. A call gives curl's exit code. */
async function startCaller(env, name, more) {
  const loop = `mkfifo ${name}.in ${name}.out; while read -r words < ${name}.in; do curl -sfo /dev/null $words; echo $? > ${name}.out; done`;
  const { operationId } = await env.execute({ ...background(loop), ...more });
  const call = async (words) => {
    const ask = `until [ -p ${name}.out ]; do sleep 0.05; done; echo '${words}' > ${name}.in; cat ${name}.out`;
    return (await env.sh(ask, { environment: { network: { mode: 'none' } } })).trim() === '0';
  };
  return Object.assign(call, { operationId });
}

test("a blocked entry's rule, given to `writ env allow`, lets later commands through", async () => {
  const env = await create(allowlist('docs.example.test'));
  const calls = 'curl -sf https://shop.test/a; curl -sf https://other.test/b';
  const { blocked } = await env.execute(shell(calls));
  expect([blocked.length, seen()]).toEqual([2, []]);
  const { code, stdout } = await stack().cli(['env', 'allow', env.id, ...blocked.map(({ allow }) => allow)]);
  expect([code, stdout]).toEqual([0, expect.stringContaining('may now reach shop')]);
  await env.sh(calls);
  expect([seen(), world.secure.seen[0].headers['x-key']]).toEqual([['GET /a', 'GET /b'], 'key-of-the-shop']);
  expect((await env.view()).network.allow).toEqual([
    'docs.example.test',
    ...blocked.map(({ allow }) => allow),
  ]);
});

test('a running command gets the rule, unless it narrowed its network, until the ticket is revoked', async () => {
  const env = await create(allowlist('docs.example.test'));
  const running = await startCaller(env, 'running');
  const narrowed = await startCaller(env, 'narrowed', { environment: allowlist('docs.example.test') });
  expect(await running('https://shop.test/before')).toBe(false);

  const writ = new Writ({ url: stack().status.url, token: stack().status.token });
  const ticketId = await (await writ.environment(env.id)).allow(['shop:read']);
  expect([
    await running('https://shop.test/widened'),
    await running('-d x https://shop.test/write'),
    await narrowed('https://shop.test/narrowed'),
  ]).toEqual([true, false, false]);
  // Input can make the process use the added rule, so the ticket for the input must cover that rule.
  const input = await env.execute(toProcess(running.operationId, 'write', { input: '\n' }));
  expect((await stack().client.record(input.operationId)).ticket.scopes).toContain('shop:read');

  await stack().crash('worker');
  await eventually('the proxy', () => running('https://shop.test/restarted'));

  expect((await stack().cli(['ticket', 'revoke', ticketId])).code).toBe(0);
  expect([
    await running('https://shop.test/revoked'),
    await running('https://docs.example.test/own'),
  ]).toEqual([false, true]);
  expect((await env.execute(shell('curl -sf https://shop.test/later'))).blocked).toMatchObject([
    { reason: 'not_allowed' },
  ]);
  expect(seen()).toEqual(['GET /widened', 'GET /restarted', 'GET /own']);
});

test('policy and approvals apply, and the audit log has the ticket', async () => {
  const env = await create(allowlist('docs.example.test'));
  const running = await startCaller(env, 'running');
  const agent = stack().clientWith(await stack().client.createToken('runtime', 'agent'));
  expect((await agent.submit(allow(env.id, 'vault:read'))).error).toMatchObject({
    code: 'policy_denied',
    message: expect.stringContaining('no command may reach the vault'),
  });

  const request = agent.complete(allow(env.id, 'bank'));
  const { error } = await agent.submit(request);
  expect([error.code, await running('-d x https://git.test/early')]).toEqual(['approval_required', false]);
  await stack().client.approvals.approve(error.approvalId);
  expect((await agent.submit(request, '60s')).status).toBe('completed');
  expect([await running('-d x https://git.test/pay'), seen()]).toEqual([true, ['POST /pay']]);
  const { stdout } = await stack().cli(['audit', 'export']);
  expect(
    stdout.split('\n').find((line) => line.includes(request.operationId) && line.includes('ticket.issued')),
  ).toMatch(/bank:write.*environment:allow/);
  await stack().client.cancel(running.operationId, '30s');
});

test('a bad rule changes nothing, and the rules last through a pause', async () => {
  const env = await create();
  for (const [rule, reason] of [
    ['*', 'use mode: audited'],
    ['shopp', 'there is no target "shopp"'],
  ]) {
    const { code, stdout, stderr } = await stack().cli(['env', 'allow', env.id, 'other.test', rule]);
    expect([code === 0, stdout + stderr]).toEqual([false, expect.stringContaining(reason)]);
  }
  expect((await env.view()).network).toBeUndefined();
  const many = Array.from({ length: 1000 }, (_, at) => `host${at}.example.test`);
  await stack().execute(allow(env.id, 'shop:read'));
  expect((await stack().execute(allow(env.id, ...many))).error.message).toContain('1000 network rules');
  await env.change('pause');
  expect((await stack().execute(allow(env.id, 'other.test'))).error.code).toBe('environment_unavailable');
  await env.change('resume');
  await env.sh('curl -sf https://shop.test/resumed');
  expect([seen(), (await env.view()).network]).toEqual([['GET /resumed'], allowlist('shop:read').network]);
});

test("the operator widens an MCP session's environment", async () => {
  const { client } = await mcpSession(stack(), '--allow', 'docs.example.test');
  const curl = () =>
    client.callTool({ name: 'shell', arguments: { command: 'curl -sf https://shop.test/a' } });
  expect([JSON.stringify(await curl()), seen()]).toEqual([expect.stringContaining('shop:read'), []]);
  const [{ environmentId }] = await stack().client.listEnvironments();
  await stack().cli(['env', 'allow', environmentId, 'shop:read']);
  await curl();
  expect(seen()).toEqual(['GET /a']);
  await client.close();
});
