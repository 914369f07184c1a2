import { createHmac } from 'node:crypto';
import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { decodeJwt } from 'jose';
import { beforeAll, describe, expect, test } from 'vitest';
import { change, code, handleOn, useEnvironments } from '../support/environments.js';
import { startSite } from '../support/network/sites.js';
import { allowing, secretNamed } from '../support/network/world.js';
import { eventually } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { payment, postgresObstacle, startPostgres } from '../support/targets/postgres.js';
import { httpAction, mishaps, order, startShop } from '../support/targets/shop.js';
import { sshAction, sshdObstacle, startSshd } from '../support/targets/sshd.js';
import { mcpAction, startTracker } from '../support/targets/tracker.js';

const TRACKER_TOKEN = 'token-of-the-tracker';
const risk = { write: 'high' };
const toBank = { environment: { network: { mode: 'allowlist', allow: ['bank'] } } };
const curl = (ref) => `curl -sf -d '{"ref":"${ref}"}' http://bank.test/orders`;

const shop = useServer(startShop);
const ordersOf = (ref) => shop.of(ref).orders.length;
const bank = (more) => shop.target('bank', { risk, ...more });
const pay = (url = 'http://bank.test/orders') => ({
  description: 'Pays.',
  risk: 'low',
  input: { required: ['ref'], properties: { ref: { type: 'string' } } },
  action: httpAction(url, { method: 'POST', json: { ref: '{{input.ref}}' } }),
});
const callPay = (ref) => ({ actionType: 'capability', actionPayload: { name: 'pay', input: { ref } } });

/** An agent's runtime and a person, each with a token of their own. */
function useParties(stack) {
  const parties = {
    async ask(request) {
      const { status, error } = await parties.agent.submit(request);
      expect([status, error?.code]).toEqual(['rejected', 'approval_required']);
      return error.approvalId;
    },
    async approved(request) {
      await parties.person.approvals.approve(await parties.ask(request));
      return { ...request, authorizationTicket: await parties.agent.issueTicket(request) };
    },
  };
  beforeAll(async () => {
    parties.agent = stack().clientWith(await stack().client.createToken('runtime', 'agent'));
    parties.person = stack().clientWith(await stack().client.createToken('approver', 'on-call'));
  });
  return parties;
}

describeUnless(postgresObstacle() ?? sshdObstacle(), 'a write of high risk', () => {
  const db = useServer(startPostgres);
  const sshd = useServer(startSshd);
  const tracker = useServer(() => startTracker(TRACKER_TOKEN));
  const stack = useStack(() => ({
    config: {
      targets: {
        bank: bank(),
        books: { postgres: db.url, risk },
        web: sshd.target({ key: secretNamed('key'), risk }),
        tracker: {
          mcp: 'http://tracker.test/mcp',
          connectTo: tracker.address,
          headers: { Authorization: `Bearer ${secretNamed('token')}` },
          risk,
        },
      },
      capabilities: { pay: pay() },
    },
  }));
  const parties = useParties(stack);
  useEnvironments(stack);
  beforeAll(async () => {
    await stack().client.setSecret('key', sshd.keys.deploy.secret);
    await stack().client.setSecret('token', TRACKER_TOKEN);
  });

  const linesOf = (file) => (existsSync(file) ? readFileSync(file, 'utf8').length : 0);
  test.each([
    ['http', (ref) => order('bank', ref), ordersOf],
    ['sql', (ref) => payment('books', ref), (ref) => db.paymentsOf(ref)],
    [
      'mcp',
      (ref) => mcpAction('tracker', 'create_issue', { title: ref }),
      (ref) => tracker.issues.filter((title) => title === ref).length,
    ],
    ['ssh', (ref) => sshAction('web', `echo >> ${ref}`), (ref) => linesOf(join(sshd.home, ref))],
    ['a capability', callPay, ordersOf],
    ["a sandbox's curl", (ref) => allowing(['bank'], curl(ref)), ordersOf],
    [
      "an environment's start",
      (ref) => ({
        ...change(ref, 'create', { ...toBank.environment, start: `${curl(ref)}; sleep 60` }),
      }),
      ordersOf,
    ],
    [
      "a template's setup",
      (ref) => ({ actionType: 'template', actionPayload: { name: ref, setup: [curl(ref)] }, ...toBank }),
      ordersOf,
    ],
  ])('by %s waits for an approval, which does nothing for another resource', async (_, write, effectsOf) => {
    const [ref, other] = [newId(), newId()];
    const request = { ...write(ref), operationId: ref };
    const approvalId = await parties.ask(request);
    const running = parties.agent.submit(request, '60s', () => {});
    expect(await parties.person.approvals.get(approvalId, '500ms')).toMatchObject({
      state: 'pending',
      request,
    });
    expect(await effectsOf(ref)).toBe(0);
    await parties.person.approvals.approve(approvalId);

    expect((await running).status).toMatch(/completed|verified/);
    await eventually('the effect', () => effectsOf(ref));
    expect(await parties.ask({ ...write(other), operationId: other })).not.toBe(approvalId);
    expect([await effectsOf(ref), await effectsOf(other)]).toEqual([1, 0]);
  });

  test("in an environment needs one of its own, whoever approved the environment's network", async () => {
    const id = `e${Date.now()}`;
    await parties.agent.submit(
      await parties.approved({ ...change(id, 'create', toBank.environment), operationId: newId() }),
      '60s',
    );
    const [env, ref] = [handleOn(stack(), id), newId()];
    const cell = {
      ...env.within(code('python', `import os; os.system(${JSON.stringify(curl(ref))})`)),
      operationId: ref,
    };
    await parties.ask(env.within(shell(curl(ref))));
    await parties.ask(cell);
    const narrowed = await env.execute(allowing(['bank:read'], curl(ref)));
    expect([narrowed.blocked[0].reason, ordersOf(ref)]).toEqual(['read_only', 0]);
    await parties.agent.submit(await parties.approved(cell), '60s');
    expect(ordersOf(ref)).toBe(1);
  });

  test("that only stops a job is not let in by its action's lower risk", async () => {
    const cancel = {
      action: httpAction('http://bank.test/orders/1', { method: 'DELETE' }),
      confirm: { probe: httpAction('http://bank.test/orders/1'), expect: { '$.status': 404 } },
    };
    await parties.ask({ ...sshAction('web', 'true'), recovery: { cancel } });
    await parties.ask({ ...httpAction('http://bank.test/orders/1'), recovery: { cancel } });
  });
});

describe('an approval', () => {
  const hook = useServer(startSite);
  const SECRET = 'secret-of-the-webhook';
  const configWith = ({ approvals, ...more } = {}) => ({
    targets: { bank: bank() },
    capabilities: { pay: pay() },
    policy: { approvals: { webhook: { url: `http://${hook.address}/hook`, secret: SECRET }, ...approvals } },
    ...more,
  });
  const stack = useStack(() => ({ config: configWith() }));
  const parties = useParties(stack);
  async function under(more, work) {
    const apply = (config) => stack().configure(config) ?? stack().up();
    await apply(configWith(more));
    await work().finally(() => apply(configWith()));
  }

  test('keeps `writ submit` waiting, shows exactly what will run, and is in the receipt', async () => {
    const id = newId();
    const request = { ...order('bank', id), identity: { subject: 'billing', onBehalfOf: 'user-9' } };
    request.actionPayload.json.note = 'a\u202eb\u001b[2K';
    const input = JSON.stringify(request);
    const early = await stack().json(['submit', '-', '--no-wait'], { input });
    expect(early).toMatchObject({ code: 3, status: 'rejected', error: { code: 'approval_required' } });
    const { approvalId } = early.error;
    const waiting = stack().json(['submit', '-'], { input });

    expect(JSON.parse((await stack().cli(['approvals', 'ls'])).stdout)).toMatchObject([
      { approvalId, operationId: id },
    ]);
    expect(await stack().json(['approvals', 'show', approvalId])).toMatchObject({
      request,
      grant: { risk: 'high' },
      reasons: [expect.stringContaining('its risk is high')],
    });
    const onTerminal = await stack().onTerminal(['approvals', 'show', approvalId]);
    expect(onTerminal).toContain('billing, on behalf of user-9');
    expect(onTerminal).toContain('a\\u202eb\\u001b[2K');

    await stack().cli(['approvals', 'approve', approvalId], {
      env: { WRIT_TOKEN: parties.person.connection.token },
    });
    expect([(await waiting).status, ordersOf(id)]).toEqual(['completed', 1]);
    const { predicate } = JSON.parse(atob((await stack().client.receipt(id)).payload));
    expect(predicate).toMatchObject({
      approval: { approvalId, by: { name: 'on-call' } },
      ticket: { approvalId, risk: 'high' },
    });
  });

  test('fits one fingerprint, even under the same operationId', async () => {
    const [id, other] = [newId(), newId()];
    const { authorizationTicket } = await parties.approved(order('bank', id));
    const swapped = { ...order('bank', other), operationId: id };
    expect((await parties.agent.submit({ ...swapped, authorizationTicket })).error.code).toBe(
      'ticket_mismatch',
    );
    await parties.ask(swapped);
    expect([ordersOf(id), ordersOf(other)]).toEqual([0, 0]);
  });

  test('is given by nobody who asked: not the token, one made with it, or one of the same name', async () => {
    const admin = stack().clientWith(await stack().client.createToken('admin', 'lead'));
    const { approvalId } = (
      await admin.submit({ ...order('bank', newId()), identity: { subject: 'author' } })
    ).error;
    const tokens = [
      admin.createToken('approver'),
      stack().client.createToken('approver', 'lead'),
      stack().client.createToken('approver', 'author'),
    ];
    for (const client of [
      admin,
      parties.agent,
      ...(await Promise.all(tokens)).map((token) => stack().clientWith(token)),
    ])
      await expect(client.approvals.approve(approvalId)).rejects.toMatchObject({ code: 'forbidden' });
    expect((await parties.person.approvals.approve(approvalId)).state).toBe('approved');
  });

  test("is the owner's to give on a local install, unless writ.yaml says not", async () => {
    const askAsOwner = async () => (await stack().client.submit(order('bank', newId()))).error.approvalId;
    expect((await stack().client.approvals.approve(await askAsOwner())).state).toBe('approved');
    await under({ approvals: { ownerApprovesOwn: false } }, async () => {
      await expect(stack().client.approvals.approve(await askAsOwner())).rejects.toMatchObject({
        code: 'forbidden',
      });
    });
  });

  test('that is denied tells the one who waits why, and stays denied', async () => {
    const request = order('bank', newId());
    const denied = await parties.agent.submit(request, '60s', ({ pending }) =>
      parties.person.approvals.deny(pending.approvalId, 'wrong account'),
    );
    expect(denied.error).toMatchObject({
      code: 'policy_denied',
      message: expect.stringContaining('on-call: wrong account'),
    });
    const [{ approvalId }] = await parties.person.approvals.list({ all: true });
    await expect(parties.person.approvals.approve(approvalId)).rejects.toMatchObject({
      code: 'not_approvable',
    });
    expect([(await parties.agent.submit(request)).error.code, ordersOf(request.operationId)]).toEqual([
      'policy_denied',
      0,
    ]);
  });

  test('that is taken back cancels what runs under it', async () => {
    const id = newId();
    const request = await parties.approved(
      allowing(['bank'], `echo go; sleep 60; ${curl(id)}`, { operationId: id }),
    );
    await parties.agent.submit(request);
    await parties.agent.output(id, { stdout: 0, stderr: 0 }, '1s');
    await eventually('its start', async () => (await parties.agent.record(id)).startedAt);
    await parties.person.approvals.deny(decodeJwt(request.authorizationTicket).approvalId);
    expect([(await parties.agent.wait(id)).status, ordersOf(id)]).toEqual(['cancelled', 0]);
  });

  test('is withdrawn by a cancel', async () => {
    const id = newId();
    const approvalId = await parties.ask(order('bank', id));
    await parties.agent.cancel(id).catch(() => {});
    await expect(parties.person.approvals.approve(approvalId)).rejects.toThrow(/is withdrawn/);
  });

  test('expires, decided or not, and its ticket with it; a repeat still learns the outcome', async () => {
    await under({ approvals: { expireAfter: '3s' } }, async () => {
      const [undecided, unused, used] = [1, 2, 3].map(() => order('bank', newId()));
      const approvalId = await parties.ask(undecided);
      const {
        iat,
        exp,
        approvalId: granted,
      } = decodeJwt((await parties.approved(unused)).authorizationTicket);
      expect(exp - iat).toBeLessThanOrEqual(3);
      const { authorizationTicket, ...approved } = await parties.approved(used);
      const outcome = await parties.agent.submit({ ...approved, authorizationTicket }, '60s');
      const lastId = decodeJwt(authorizationTicket).approvalId;
      await eventually(
        'the expiry',
        async () => (await parties.person.approvals.get(lastId)).state === 'expired',
      );
      await expect(parties.person.approvals.approve(approvalId)).rejects.toThrow(/is expired/);
      expect(await parties.ask(unused)).not.toBe(granted);
      expect([await parties.agent.submit(used), ordersOf(used.operationId)]).toEqual([outcome, 1]);
    });
  });

  test('does not hold once its capability has come to mean something else', async () => {
    const ref = newId();
    const ticketed = await parties.approved({ ...callPay(ref), operationId: ref });
    await under({ capabilities: { pay: pay('http://bank.test/orders?twice') } }, async () => {
      expect((await parties.agent.submit(ticketed)).error.code).toBe('ticket_mismatch');
      const approvalId = await parties.ask({ ...ticketed, authorizationTicket: undefined });
      expect((await parties.person.approvals.get(approvalId)).routes[0].actionPayload.url).toContain(
        '?twice',
      );
    });
    expect(ordersOf(ref)).toBe(0);
  });

  test('covers the resend of a lost answer', async () => {
    await under(
      { targets: { bank: bank({ idempotency: { header: 'Idempotency-Key', windowMs: 86_400_000 } }) } },
      async () => {
        const id = newId();
        shop.of(id).plan.push(mishaps.dropAnswer);
        await parties.agent.submit(await parties.approved(order('bank', id)));
        expect([(await stack().final(id)).status, shop.of(id).sends.length, ordersOf(id)]).toEqual([
          'completed',
          2,
          1,
        ]);
      },
    );
  });

  test('is announced to the webhook, signed, until that takes it', async () => {
    const calls = [];
    const id = newId();
    hook.routes['/hook'] = async (request, response) => {
      const body = await text(request);
      if (body.includes(id)) calls.push({ body, signature: request.headers['writ-signature'] });
      response.writeHead(body.includes(id) && calls.length === 1 ? 503 : 204).end();
    };
    const approvalId = await parties.ask(order('bank', id));
    const { body, signature } = await eventually('the second call', () => calls[1]);
    const [, time, mac] = /^t=(\d+),v1=(\w+)$/.exec(signature);
    expect(mac).toBe(createHmac('sha256', SECRET).update(`${time}.${body}`).digest('hex'));
    expect(JSON.parse(body)).toMatchObject({
      event: 'approval.requested',
      approval: { approvalId, operationId: id },
    });
  });
});
