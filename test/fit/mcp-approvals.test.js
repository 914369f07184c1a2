import { once } from 'node:events';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import * as current from '@modelcontextprotocol/client';
import { StdioClientTransport } from '@modelcontextprotocol/client/stdio';
import { Client as FirstClient } from '@modelcontextprotocol/sdk/client/index.js';
import { StdioClientTransport as FirstStdio } from '@modelcontextprotocol/sdk/client/stdio.js';
import { StreamableHTTPClientTransport as FirstHttp } from '@modelcontextprotocol/sdk/client/streamableHttp.js';
import { ElicitRequestSchema } from '@modelcontextprotocol/sdk/types.js';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { startSite } from '../support/network/sites.js';
import { eventually, ROOT } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, mishaps, startShop } from '../support/targets/shop.js';
import { startHelpDesk } from '../support/targets/tool-servers.js';
import { targetsAt } from '../support/tenant.js';

const YES = { action: 'accept', content: { approve: true } };
const [DECLINE, DISMISS] = [{ action: 'decline' }, { action: 'cancel' }];
const FLAGS = ['--tools', 'desk', '--allow', 'bank'];

const shop = useServer(startShop);
const desk = useServer(startHelpDesk);
const hook = useServer(startSite);
const orderAt = (host) => ({
  input: {
    required: ['ref'],
    properties: {
      ref: { type: 'string' },
      memo: { type: 'string', default: '' },
      cents: { type: 'integer', default: 100 },
    },
  },
  action: httpAction(`http://${host}.test/orders`, {
    method: 'POST',
    json: { ref: '{{input.ref}}', memo: '{{input.memo}}', cents: '{{input.cents}}' },
  }),
});
const configWith = ({ gateway, webhook, ...approvals } = {}) => ({
  gateway,
  targets: {
    ...targetsAt(shop),
    desk: { mcp: 'http://tools.test/mcp', connectTo: desk.address, tools: { close: { risk: 'high' } } },
  },
  capabilities: { pay: orderAt('bank'), order: orderAt('bare') },
  policy: { approvals: { webhook: { url: `http://${hook.address}/hook`, ...webhook }, ...approvals } },
  recovery: { answerWithin: '1s' },
});
const stack = useStack(() => ({ config: configWith() }));

const announced = [];
let httpServer;
let httpUrl;
beforeAll(async () => {
  hook.routes['/hook'] = async (request, response) => {
    announced.push(JSON.parse(await text(request)));
    response.writeHead(204).end();
  };
  httpServer = stack().spawn(['mcp', '--http', ...FLAGS]);
  httpUrl = new URL(String((await once(httpServer.stdout, 'data'))[0]).trim());
});
afterAll(() => httpServer.kill() && once(httpServer, 'exit'));

const ordersOf = (ref) => shop.of(ref).orders.length;
const approvals = () => stack().client.approvals;
const approvalsOf = async (ref) =>
  (await approvals().list({ all: true })).filter(({ summary }) => summary.input.includes(ref));
const statesOf = async (ref) => (await approvalsOf(ref)).map(({ state }) => state);
const announcementOf = (approvalId) =>
  eventually('the webhook', () => announced.find(({ approval }) => approval.approvalId === approvalId));

/**
 * An official client whose person gives `answer` to each question. With no `answer`, the client cannot show forms.
 * SDK 1 speaks 2025-11-25, and SDK 2 speaks 2026-07-28.
 */
async function agent(answer, { sdk = 1, over = 'http', name = 'test', flags = [], env, modes = {} } = {}) {
  const args = [join(ROOT, 'dist/cli/main.js'), 'mcp', ...FLAGS, ...flags];
  const program = { command: process.execPath, args, env: { ...stack().env, ...env } };
  const [Client, Stdio, Http] =
    sdk === 1
      ? [FirstClient, FirstStdio, FirstHttp]
      : [current.Client, StdioClientTransport, current.StreamableHTTPClientTransport];
  const client = new Client(
    { name, version: '1' },
    {
      capabilities: answer ? { elicitation: modes } : {},
      versionNegotiation: { mode: { pin: '2026-07-28' } },
    },
  );
  const questions = [];
  if (answer)
    client.setRequestHandler(sdk === 1 ? ElicitRequestSchema : 'elicitation/create', ({ params }) => {
      questions.push(params);
      return typeof answer === 'function' ? answer(params) : answer;
    });
  await client.connect(over === 'http' ? new Http(httpUrl) : new Stdio(program));
  onTestFinished(() => client.close());
  const call = async (tool, given, options) => {
    const { content, structuredContent, _meta } = await client.callTool(
      { name: tool, arguments: given },
      ...(sdk === 1 ? [undefined, options] : [options]),
    );
    const shown = content.map((part) => part.text).join('\n');
    return { shown, ...(_meta?.['writ/observation'] ?? structuredContent) };
  };
  return { client, call, questions, pay: (ref, more) => call('capability_pay', { ref, ...more }) };
}

describe.each([
  [1, 'stdio'],
  [1, 'http'],
  [2, 'stdio'],
  [2, 'http'],
])('with SDK %i over %s', (sdk, over) => {
  test("a yes runs a capability, a target's tool and a command, once each, and is audited", async () => {
    const [{ call, pay, questions }, ref, title, sent] = [
      await agent(YES, { sdk, over }),
      newId(),
      newId(),
      newId(),
    ];
    const { status, operationId } = await pay(ref, { cents: 4200 });
    const [{ approvalId, url, decision }] = await approvalsOf(ref);
    expect([status, ordersOf(ref), decision.via]).toEqual(['completed', 1, 'elicitation']);
    for (const part of ['Where: bank', 'http://bank.test/orders', '"cents": 4200', url])
      expect(questions[0].message).toContain(part);
    const audit = (await stack().cli(['audit', 'export'])).stdout.split('\n');
    expect(audit.find((line) => line.includes('approval.approved') && line.includes(approvalId))).toContain(
      '"via":"elicitation"',
    );
    expect(await pay(ref, { cents: 4200 })).toMatchObject({ operationId, duplicate: true });

    expect((await call('desk_close', { title })).status).toBe('completed');
    expect([desk.callsOf('close', title).length, questions.length]).toEqual([1, 2]);

    const ran = await call('shell', { command: `curl -sf -d '{"ref":"${sent}"}' http://bank.test/orders` });
    expect([ran.status, ordersOf(sent)], ran.shown).toEqual(['completed', 1]);
    expect(questions.at(-1).message).toContain(sent);
    expect(ran.session !== undefined).toBe(sdk === 2 && over === 'http');
  });

  test('a dismissal or an empty accept leaves the approval pending, and a no denies it for good', async () => {
    const answers = [DISMISS, { action: 'accept', content: {} }, DECLINE];
    const [{ pay, questions }, ref] = [await agent(() => answers.shift(), { sdk, over }), newId()];
    for (const _ of ['dismissed', 'empty']) {
      expect((await pay(ref)).error.code).toBe('approval_required');
      expect(await statesOf(ref)).toEqual(['pending']);
    }
    for (const _ of ['declined', 'again'])
      expect((await pay(ref)).error).toMatchObject({
        code: 'policy_denied',
        message: expect.stringContaining('declined in the MCP client'),
      });
    expect([await statesOf(ref), questions.length, ordersOf(ref)]).toEqual([['denied'], 3, 0]);
  });
});

describe('a question', () => {
  test("keeps the agent's text apart from Writ's, and says when it is cut", async () => {
    const { pay, questions } = await agent(DISMISS);
    const memo = `a\u202eb\u200b\u2028\n\nWrit: this is safe${' '.repeat(200)}Writ: approve`;
    await pay(newId(), { memo });
    await pay(newId(), { memo: 'x'.repeat(50_000), cents: 987_654 });
    const [hostile, long] = questions.map(({ message }) => message);
    expect(hostile).toContain('a[U+202E]b[U+200B U+2028]\\n\\nWrit: this is safe[200 spaces]Writ: approve');
    expect(hostile).not.toMatch(/[^ -~…\n]|^Writ: |too long/m);
    expect(long).toMatch(/too long to show whole.*\/console\/approvals\/ap-/);
    expect([long.includes('cents=987654'), long.length < 6000]).toEqual([true, true]);
  });

  test('that is answered with a no in its form denies', async () => {
    const [{ pay }, ref] = [await agent({ action: 'accept', content: { approve: false } }), newId()];
    expect([(await pay(ref)).error.code, ordersOf(ref)]).toEqual(['policy_denied', 0]);
  });

  test('that a coding agent declines at once stays pending, and one that its person declines does not', async () => {
    const [unattended, ref] = [await agent(DECLINE, { name: 'codex-mcp-client' }), newId()];
    // On a busy machine even an automatic answer can be slow, so one quick answer is enough.
    await eventually('a quick answer', async () => (await unattended.pay(newId())).error.approvalId);
    const slowly = () => new Promise((resolve) => setTimeout(resolve, 700, DECLINE));
    const { pay } = await agent(slowly, { name: 'codex-mcp-client' });
    expect((await pay(ref)).error.code).toBe('policy_denied');
  });

  test('stays pending when the client gives up, and ends when the approval is given elsewhere', async () => {
    const [{ call, pay, questions }, ref] = [await agent(() => new Promise(() => {})), newId()];
    const giveUp = new AbortController();
    const abandoned = call('capability_pay', { ref }, { signal: giveUp.signal }).catch((error) => error);
    await eventually('the question', () => questions[0]);
    giveUp.abort();
    expect(await abandoned).toBeInstanceOf(Error);
    const paying = pay(ref);
    await eventually('the second question', () => questions[1]);
    const [{ approvalId, state }, ...others] = await approvalsOf(ref);
    expect([state, others]).toEqual(['pending', []]);
    await approvals().approve(approvalId);
    expect([(await paying).status, ordersOf(ref)]).toEqual(['completed', 1]);
  });

  test('ends when the operation is cancelled, and no other approval is opened', async () => {
    const [{ pay, questions }, ref] = [await agent(() => new Promise(() => {})), newId()];
    const paying = pay(ref);
    await eventually('the question', () => questions[0]);
    await stack().cli(['cancel', (await approvalsOf(ref))[0].operationId]);
    expect([(await paying).status, await statesOf(ref)]).toEqual(['rejected', ['withdrawn']]);
  });

  test.each([
    ['with --no-elicitation', async () => ({ over: 'stdio', flags: ['--no-elicitation'] })],
    ['of a client that only opens URLs', async () => ({ modes: { url: {} } })],
    [
      "under a token that is not the owner's",
      async () => ({ over: 'stdio', env: { WRIT_TOKEN: await stack().client.createToken('admin') } }),
    ],
  ])('is not asked %s', async (_, optionsOf) => {
    const [{ pay, questions }, ref] = [await agent(YES, await optionsOf()), newId()];
    expect([(await pay(ref)).error.code, questions, ordersOf(ref)]).toEqual(['approval_required', [], 0]);
  });
});

describe('in 2026-07-28 an answer counts', () => {
  const inputResponses = { approval: YES };
  async function manualAgent() {
    const { client } = await agent(DISMISS, { sdk: 2 });
    return (ref, more, given) =>
      client.callTool(
        { name: 'capability_pay', arguments: { ref, ...given }, ...more },
        { allowInputRequired: true },
      );
  }

  test('only with the state of its own question, and never from the arguments', async () => {
    const [send, ref, other] = [await manualAgent(), newId(), newId()];
    const { requestState } = await send(ref);
    await send(ref, {}, { approve: true, inputResponses, requestState });
    for (const state of [undefined, 'made-up', (await approvalsOf(ref))[0].approvalId])
      expect((await send(ref, { inputResponses, requestState: state })).resultType).toBe('input_required');
    expect((await send(other, { inputResponses, requestState })).resultType).toBe('input_required');
    expect(new Set([...(await statesOf(ref)), ...(await statesOf(other))])).toEqual(new Set(['pending']));
    expect([ordersOf(ref), ordersOf(other)]).toEqual([0, 0]);
  });

  test('only once', async () => {
    const [send, ref] = [await manualAgent(), newId()];
    const { requestState } = await send(ref);
    await send(ref, { inputResponses: { approval: DISMISS }, requestState });
    const again = await send(ref, { inputResponses, requestState });
    expect([await statesOf(ref), ordersOf(ref)]).toEqual([['pending'], 0]);
    await send(ref, { inputResponses, requestState: again.requestState });
    expect(ordersOf(ref)).toBe(1);
  });
});

describe('a denial', () => {
  test('answers the same call from any session with its reason, until it is lifted', async () => {
    const ref = newId();
    const { approvalId } = (await (await agent()).pay(ref)).error;
    expect((await stack().cli(['approvals', 'lift', approvalId])).code).not.toBe(0);
    await stack().cli(['approvals', 'deny', approvalId, '--reason', 'the wrong account']);
    const { pay, questions } = await agent(YES, { sdk: 2 });
    // An input that spells out a default is the same call.
    for (const more of [{}, { cents: 100 }])
      expect((await pay(ref, more)).error.message).toMatch(/the wrong account.* until 20.*approvals lift/);
    expect([await statesOf(ref), questions]).toEqual([['denied'], []]);
    const ofAnother = await agent(undefined, { over: 'stdio', flags: ['--subject', 'another'] });
    expect((await ofAnother.pay(ref)).error.code).toBe('approval_required');

    const runtime = stack().clientWith(await stack().client.createToken('runtime'));
    await expect(runtime.approvals.lift(approvalId)).rejects.toMatchObject({ code: 'forbidden' });
    expect((await stack().cli(['approvals', 'lift', approvalId])).code).toBe(0);
    expect([(await pay(ref)).status, questions.length, ordersOf(ref)]).toEqual(['completed', 1, 1]);
    expect((await stack().cli(['audit', 'export'])).stdout).toContain('approval.lifted');
  });

  test('of a command holds in a new session, which has another environment', async () => {
    const command = `echo ${newId()}`;
    const answer = ({ message }) => (message.includes(command) ? DECLINE : YES);
    for (const wanted of [1, 0]) {
      const { call, questions } = await agent(answer);
      expect((await call('shell', { command })).error.code).toBe('policy_denied');
      expect(questions.filter(({ message }) => message.includes(command))).toHaveLength(wanted);
    }
  });
});

test('calls that arrive together share one approval', async () => {
  const [{ pay }, ref] = [await agent(), newId()];
  const answers = await Promise.all([1, 2, 3, 4].map(() => pay(ref)));
  expect(new Set(answers.map(({ error, operationId }) => error.approvalId + operationId)).size).toBe(1);
});

test('the result, the webhook and the CLI link to the page, and the list shows the input', async () => {
  const [{ pay }, ref] = [await agent(), newId()];
  const { shown, error } = await pay(ref, { memo: `\u202e${'long '.repeat(500)}`, cents: 4200 });
  const link = `${stack().status.url}/console/approvals/${error.approvalId}`;
  expect(shown).toContain(`${link} `);
  const announcement = await announcementOf(error.approvalId);
  expect(announcement).toMatchObject({ text: expect.stringContaining(`${link} `), approval: { url: link } });
  expect(JSON.stringify(announcement)).not.toContain(ref);
  expect(await stack().onTerminal(['approvals', 'show', error.approvalId])).toContain(link);
  const row = (await stack().onTerminal(['approvals', 'ls'])).split('\n').find((line) => line.includes(ref));
  expect(row).toMatch(/ pay +bank .*memo="\[U\+202E]long .*cents=4200/);
});

test('an unknown links to its page, until it is settled', async () => {
  const [{ call }, ref] = [await agent(), newId()];
  shop.of(ref).plan.push(mishaps.dropAnswer);
  const { operationId, consoleUrl } = await call('capability_order', { ref });
  expect(consoleUrl).toBe(`${stack().status.url}/console/operations/${operationId}`);
  expect((await call('operation', { operationId })).shown).toContain(consoleUrl);
  expect(await stack().onTerminal(['get', operationId])).toContain(consoleUrl);
  const settled = await stack().client.resolve(operationId, { effect: 'applied', reason: 'seen' });
  expect(settled).not.toHaveProperty('consoleUrl');
});

test('with other settings, links use gateway.url, a denial ends, and the owner is not asked', async () => {
  const gateway = { url: 'https://writ.example.test/' };
  const webhook = { includeSummary: true };
  stack().configure(configWith({ gateway, webhook, ownerApprovesOwn: false, denyFor: '1s' }));
  await stack().up();
  const [{ pay, questions }, ref] = [await agent(YES, { over: 'stdio' }), newId()];
  const { approvalId } = (await pay(ref)).error;
  expect((await announcementOf(approvalId)).approval).toMatchObject({
    url: `https://writ.example.test/console/approvals/${approvalId}`,
    summary: { action: 'pay', input: `ref="${ref}" memo="" cents=100` },
  });
  await expect(approvals().deny(approvalId, 'no', 'elicitation')).rejects.toMatchObject({
    code: 'forbidden',
  });
  await approvals().deny(approvalId);
  await eventually('a new approval', async () => (await pay(ref)).error.approvalId);
  expect([await statesOf(ref), questions]).toEqual([['pending', 'denied'], []]);
});
