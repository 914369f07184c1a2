import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import {
  ConsoleBrowser,
  checkPage,
  DESKTOP,
  HOSTILE,
  INTERNS_NEED_APPROVAL,
  inLedger,
  PHONE,
  tabTo,
} from '../support/console.js';
import { useStack } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, lookupAt, mishaps, order, startShop } from '../support/targets/shop.js';
import { booking, callOf, effectsOf, trip } from '../support/targets/trip.js';

const shop = useServer(startShop);
const high = { risk: { write: 'high' } };
const post = (ref) =>
  httpAction('http://payments.test/refunds', {
    method: 'POST',
    json: { ref, order: '{{input.order}}', amount: '{{input.amount}}', note: '{{input.note}}' },
  });
const refund = {
  input: {
    required: ['amount', 'order', 'note'],
    properties: { amount: { type: 'number' }, order: { type: 'string' }, note: { type: 'string' } },
  },
  action: post('{{operationId}}'),
  recovery: { compensation: httpAction('http://payments.test/refunds/{{$.body.id}}', { method: 'DELETE' }) },
};
const [flight, , car] = trip.steps;
const stack = useStack(() => ({
  config: {
    targets: {
      ...shop.targets,
      payments: shop.target('payments', high),
      orders: { postgres: `postgres://writ@${shop.address}/orders`, ...high },
      tracker: { mcp: `http://${shop.address}/mcp`, ...high },
    },
    capabilities: {
      refund,
      trip,
      unsure: { input: trip.input, steps: [flight, booking('hotel', 'bare', 'keyed'), car] },
      checkout: { input: trip.input, steps: [flight, booking('charge', 'payments')] },
      credit: {
        input: refund.input,
        expectedEvidence: [
          { probe: httpAction('http://payments.test/refunds'), expect: { '$.status': 200 } },
        ],
        routes: [
          { name: 'api', action: post('{{operationId}}') },
          {
            name: 'desk',
            action: {
              actionType: 'person',
              actionPayload: { instructions: 'Credit {{input.amount}} by hand' },
            },
          },
        ],
      },
    },
    policy: { files: [INTERNS_NEED_APPROVAL] },
  },
}));

let browser;
beforeAll(async () => {
  browser = await ConsoleBrowser.start(stack());
});
afterEach(() => browser.closePages());
afterAll(() => browser?.stop());

/** A tenant of its own, so that each test starts with an empty inbox. */
let tenants = 0;
async function team(tenant = `team-${++tenants}`) {
  const admin = stack().clientWith(stack().status.token, tenant);
  const [agentToken, finance, sam] = await Promise.all([
    admin.createToken('runtime', 'support-bot'),
    admin.createToken('approver', 'finance'),
    admin.createToken('approver', 'sam'),
  ]);
  const agent = stack().clientWith(agentToken);
  async function ask(request) {
    const { error } = await agent.submit(request);
    expect(error).toMatchObject({ code: 'approval_required' });
    return { request, id: error.approvalId, path: `/console/approvals/${error.approvalId}` };
  }
  const stateOf = async ({ id }) =>
    (await stack().http('GET', `/v1/approvals/${id}`, undefined, { token: finance })).body;
  return { tenant, admin, agent, agentToken, finance, sam, ask, stateOf };
}

const refundOf = (amount, input = {}) =>
  callOf(
    'refund',
    newId(),
    { amount, order: 'A-1042', note: 'Arrived damaged', ...input },
    { identity: { subject: 'support-agent', onBehalfOf: 'customer-77' } },
  );
const button = (page, name) => page.getByRole('button', { name, exact: true });
const textOf = (page) => page.locator('main').innerText();
const shows = (page, text) => expect.poll(() => textOf(page)).toContain(text);
async function press(locator, key = 'Enter') {
  await tabTo(locator);
  await locator.page().keyboard.press(key);
}

async function lose(agent, request, ...plan) {
  shop.of(request.operationId).plan.push(...plan);
  expect((await agent.submit(request, '60s')).status).toBe('unknown');
  return `/console/operations/${request.operationId}`;
}

describe('the inbox', () => {
  test('lists approvals and unknowns, oldest first, and updates by itself', async () => {
    const { agent, ask, finance, sam } = await team('acme');
    const page = await browser.logIn(finance);
    await shows(page, 'Nothing is waiting');
    await checkPage(page, 'inbox-empty');

    const first = await ask(refundOf(120));
    await lose(
      agent,
      order('bare', newId(), { identity: { subject: 'purchasing-agent' } }),
      mishaps.dropAnswer,
    );
    await ask(
      callOf('checkout', newId(), { note: 'Lisbon, 3 nights' }, { identity: { subject: 'travel-agent' } }),
    );
    const links = page.locator('#inbox').getByRole('link');
    await expect
      .poll(() => links.allInnerTexts())
      .toEqual(['refund at payments', 'http at bare', expect.stringMatching(/^checkout at .*payments/)]);
    expect(await textOf(page)).toContain('amount=120');
    expect(await page.title()).toContain('Inbox (3)');
    await checkPage(page, 'inbox');

    // An update keeps the keyboard where it was.
    await tabTo(links.nth(1));
    await stack().http('POST', `/v1/approvals/${first.id}/deny`, {}, { token: sam });
    await expect.poll(() => links.count()).toBe(2);
    expect(await page.locator(':focus').innerText()).toBe('http at bare');
  });

  test('carries on after a gateway restart, with the same session', async () => {
    const { ask, finance, stateOf } = await team();
    const open = await ask(refundOf(1));
    const inbox = await browser.logIn(finance);
    const approval = await browser.logIn(finance, open.path);
    await approval.getByLabel('Reason').fill('typed before the restart');

    await stack().cli(['down']);
    await shows(inbox, 'cannot update');
    await stack().up();
    await ask(refundOf(2));
    await shows(inbox, 'amount=2');
    expect(await textOf(inbox)).not.toContain('cannot update');
    await button(approval, 'Approve').click();
    await shows(approval, 'Approved by finance');
    expect((await stateOf(open)).decision.reason).toBe('typed before the restart');
  });
});

describe('an approval', () => {
  test('shows what will be sent, and an approved request then runs once', async () => {
    const { agent, ask, finance, sam, stateOf } = await team('northwind');
    for (const earlier of [
      await ask(refundOf(35, { order: 'A-0977', note: 'Late delivery' })),
      await ask(refundOf(120)),
    ]) {
      await stack().http('POST', `/v1/approvals/${earlier.id}/approve`, {}, { token: sam });
      await agent.submit(earlier.request, '60s');
    }
    const asked = await ask(refundOf(120));
    const page = await browser.logIn(finance);
    await page.getByRole('link', { name: 'payments' }).click();
    await shows(page, 'POST http://payments.test/refunds');
    const shown = await textOf(page);
    for (const part of [
      '"amount": 120',
      'support-agent',
      'customer-77',
      'support-bot',
      'its risk is high',
      'Yes. The request records an undo',
      'amount=35',
    ])
      expect(shown).toContain(part);
    expect(shown.match(/Same input/g)).toHaveLength(1);
    await checkPage(page, 'approval');

    expect(shop.of(asked.request.operationId).sends).toEqual([]);
    await button(page, 'Approve').click();
    await shows(page, 'Approved by finance');
    expect(await stateOf(asked)).toMatchObject({ state: 'approved', decision: { by: { name: 'finance' } } });
    await agent.submit(asked.request, '60s');
    expect(shop.of(asked.request.operationId).orders).toMatchObject([{ amount: 120 }]);
    await shows(page, 'See the operation');
    await checkPage(page, 'approval-approved');
  });

  test.each([
    ['a desktop', { viewport: DESKTOP }],
    ['a phone', { viewport: PHONE }],
  ])('is approved and denied by keyboard on %s', async (_, options) => {
    const { agent, ask, finance, stateOf } = await team();
    const [wanted, unwanted] = [await ask(refundOf(1)), await ask(refundOf(2))];
    const page = await browser.logIn(finance, '/console', options);
    await press(page.getByRole('link', { name: 'payments' }).first());
    await press(button(page, 'Approve'));
    await press(page.getByRole('link', { name: 'Back to the inbox' }));
    await press(page.getByRole('link', { name: 'payments' }));
    await tabTo(page.getByLabel('Reason'));
    // Enter in the reason must not approve.
    await page.keyboard.type('Too much.\nAsk Dana.');
    await press(button(page, 'Deny'));
    await shows(page, 'Denied by finance');
    expect((await stateOf(wanted)).state).toBe('approved');
    expect((await agent.submit(unwanted.request)).error.message).toMatch(
      /denied by finance: Too much.\s+Ask Dana/,
    );
  });

  test('is approved, taken back and opened to the agent again without script', async () => {
    const { ask, finance, stateOf } = await team();
    const asked = await ask(refundOf(1));
    const page = await browser.logIn(finance, asked.path, { javaScriptEnabled: false });
    await button(page, 'Approve').click();
    await button(page, 'Take it back').click();
    await button(page, 'Let the agent ask again').click();
    await shows(page, 'Denied by finance');
    const { state, expiresAt } = await stateOf(asked);
    expect([state, Date.parse(expiresAt) <= Date.now()]).toEqual(['denied', true]);
  });

  test('keeps the first decision when two approvers have it open', async () => {
    const { ask, finance, sam, stateOf } = await team();
    const asked = await ask(refundOf(1));
    const [first, watching] = [
      await browser.logIn(finance, asked.path),
      await browser.logIn(sam, asked.path),
    ];
    const stale = await browser.logIn(sam, asked.path, { javaScriptEnabled: false });
    await button(first, 'Deny').click();
    await shows(watching, 'Denied by finance');
    expect(await button(watching, 'Approve').count()).toBe(0);
    await button(stale, 'Approve').click();
    await shows(stale, 'is denied, and cannot be approved now');
    expect(await stateOf(asked)).toMatchObject({ state: 'denied', decision: { by: { name: 'finance' } } });
    await checkPage(watching, 'approval-denied');
  });

  test('is recorded once when two approvers approve at the same moment', async () => {
    const { admin, ask, finance, sam, stateOf } = await team();
    const asked = await ask(refundOf(1));
    const options = { javaScriptEnabled: false };
    const pages = [
      await browser.logIn(finance, asked.path, options),
      await browser.logIn(sam, asked.path, options),
    ];
    await Promise.all(pages.map((page) => button(page, 'Approve').click()));
    const { name } = (await stateOf(asked)).decision.by;
    for (const page of pages) await shows(page, `Approved by ${name}`);
    const events = [];
    for await (const { entry } of admin.admin.auditLines()) events.push(entry.event);
    expect(events.filter((event) => event === 'approval.approved')).toHaveLength(1);
  });

  test('cannot be approved once it has expired', async () => {
    const { ask, finance, stateOf } = await team();
    const asked = await ask(refundOf(1));
    const stale = await browser.logIn(finance, asked.path, { javaScriptEnabled: false });
    await inLedger(stack(), (db) =>
      db
        .updateTable('approvals')
        .set({ expiresAt: new Date().toISOString() })
        .where('approvalId', '=', asked.id)
        .execute(),
    );
    await button(stale, 'Approve').click();
    await shows(stale, 'is expired, and cannot be approved now');
    expect((await stateOf(asked)).state).toBe('expired');
    const page = await browser.logIn(finance, asked.path);
    await shows(page, 'This request expired');
    expect(await button(page, 'Approve').count()).toBe(0);
    await checkPage(page, 'approval-expired');
  });

  test("is closed to another tenant's approver and to an agent's token, and open to the owner", async () => {
    const [ours, theirs] = [await team(), await team()];
    const asked = await theirs.ask(refundOf(777));
    const own = await ours.ask(refundOf(1));
    const page = await browser.logIn(ours.finance, own.path);
    const csrf = await page.locator('[name=csrf]').first().inputValue();
    for (const [query, status] of [
      ['', 404],
      [`?tenant=${theirs.tenant}`, 403],
    ]) {
      expect(
        (await page.request.post(asked.path + query, { form: { csrf, decision: 'approve' } })).status(),
      ).toBe(status);
      expect((await page.request.get(`${asked.path}/json${query}`)).status()).toBe(status);
      expect((await page.goto(asked.path + query)).status()).toBe(status);
      expect(await textOf(page)).not.toContain('A-1042');
    }
    await checkPage(page, 'error');

    const agent = await browser.logIn(theirs.agentToken, asked.path);
    expect(await button(agent, 'Approve').count()).toBe(0);
    const form = { csrf: await agent.locator('[name=csrf]').inputValue(), decision: 'approve' };
    expect((await agent.request.post(asked.path, { form })).status()).toBe(403);
    expect((await theirs.stateOf(asked)).state).toBe('pending');

    const owner = await browser.logIn(undefined, `${asked.path}?tenant=${theirs.tenant}`);
    await button(owner, 'Approve').click();
    await shows(owner, 'Approved by the owner');
  });

  test('shows hostile text as text, and all of a long value', async () => {
    const { ask, finance } = await team();
    const note = `${'long '.repeat(2000)}THE END`;
    const request = refundOf(1, { order: HOSTILE, note });
    const asked = await ask({ ...request, identity: { subject: '<b>bold</b>' } });
    const page = await browser.logIn(finance);
    for (const name of ['inbox-hostile', 'approval-hostile']) {
      await shows(page, '<b>bold</b>');
      expect(await page.locator('main :is(img, script, b)').count()).toBe(0);
      for (const hidden of '\u202E\u200B\u001B') expect(await page.content()).not.toContain(hidden);
      await checkPage(page, name);
      await page.goto(asked.path);
    }
    expect(await textOf(page)).toContain('<script>alert(1)</script>U+202Egnp.exeU+200B U+001B[2J');
    expect(await textOf(page)).not.toContain('THE END');
    await page.getByText('Show all 10,007 characters').click();
    await shows(page, 'THE END');
    const whole = await page.request.get(
      await page.getByRole('link', { name: 'Download' }).getAttribute('href'),
    );
    expect((await whole.json()).request.actionPayload.input).toMatchObject({ order: HOSTILE, note });
  });

  test('links to the uploaded body that will be sent', async () => {
    const { agent, ask, finance } = await team();
    const uri = await agent.upload(Buffer.from('amount=9000'));
    const action = httpAction('http://payments.test/refunds', { method: 'POST', body: { uri } });
    const page = await browser.logIn(finance, (await ask({ ...action, operationId: newId() })).path);
    const body = await page.request.get(await page.getByRole('link', { name: uri }).getAttribute('href'));
    expect(await body.text()).toBe('amount=9000');
    await checkPage(page, 'approval-upload');
  });

  const action = (actionType, actionPayload) => ({ actionType, actionPayload });
  test.each([
    [
      'sql',
      action('sql', {
        target: 'orders',
        write: true,
        query: [{ query: 'update orders set total = $1 where id = $2', params: [90, 'A-7'] }],
      }),
      ['orders, may write', 'update orders set total = $1', '[90,"A-7"]', 'No. The request records no way'],
    ],
    [
      'mcp',
      action('mcp', { target: 'tracker', tool: 'close_issue', arguments: { issue: 42 } }),
      ['mcp at tracker', 'close_issue', '42'],
    ],
    [
      'shell',
      shell('rm -rf build', {
        identity: { subject: 'intern' },
        environment: { workspace: { files: { 'run.sh': 'echo hidden' } } },
      }),
      ['shell at sandbox', 'rm -rf build', 'echo hidden', 'interns are supervised'],
    ],
    [
      'steps',
      callOf('checkout'),
      ['Step 1: flight', 'Step 2: charge', 'Undo of flight', 'no undo for charge'],
    ],
    [
      'routes',
      callOf('credit', undefined, { amount: 5, order: 'A-1', note: 'Goodwill' }),
      ['Route: api', 'Route: desk', 'Credit 5 by hand'],
    ],
  ])('is readable for %s', async (name, request, parts) => {
    const { ask, finance } = await team();
    const page = await browser.logIn(finance, (await ask({ ...request, operationId: newId() })).path);
    for (const part of parts) expect(await textOf(page)).toContain(part);
    await checkPage(page, `approval-${name}`);
  });
});

describe('an unknown', () => {
  test('shows what was sent and what each lookup saw, and looking again settles it', async () => {
    const { agent, finance } = await team();
    const id = newId();
    const book = shop.of(id);
    const path = await lose(
      agent,
      order('bare', id, { recovery: { lookup: lookupAt('bare') } }),
      mishaps.dropRequest,
    );
    const page = await browser.logIn(finance, path);
    book.onLookup = ({ response }) => response.writeHead(409).end();
    await press(button(page, 'Look again'));
    await shows(page, 'Inconclusive');
    for (const part of [
      'POST http://bare.test/orders',
      'Not found',
      '404',
      '409',
      'It carried no idempotency key',
    ])
      expect(await page.locator('.attention').innerText()).toContain(part);
    await checkPage(page, 'unknown');

    book.onLookup = ({ response }) => response.writeHead(200).end();
    await button(page, 'Look again').click();
    await expect.poll(async () => (await agent.get(id)).effect).toBe('applied');
    await expect.poll(() => page.locator('.attention').count()).toBe(0);
    expect(book.sends).toHaveLength(1);
  });

  test('is resolved by keyboard on a phone, and a refused form keeps what was typed', async () => {
    const { agent, finance } = await team();
    const id = newId();
    const page = await browser.logIn(finance, await lose(agent, order('bare', id), mishaps.dropAnswer), {
      viewport: PHONE,
    });
    await checkPage(page, 'unknown-no-lookup');
    await press(page.getByLabel('It happened', { exact: true }), 'Space');
    await tabTo(page.getByLabel('How do you know?'));
    await page.keyboard.type('Seen in the dashboard');
    await press(page.getByText("Add the target's answer"));
    await page.getByLabel('Result as JSON').fill('{ id: 1');
    await press(button(page, 'Resolve'));
    await shows(page, 'The result is not JSON');
    await checkPage(page, 'unknown-refused');
    await page.getByLabel('Result as JSON').fill('{ "id": 1 }');
    await press(button(page, 'Resolve'));
    await expect
      .poll(() => agent.get(id))
      .toMatchObject({
        effect: 'applied',
        result: { id: 1 },
        recovery: { resolution: { who: 'finance', reason: 'Seen in the dashboard' } },
      });
    expect(shop.of(id).sends).toHaveLength(1);
  });

  test("of a capability's step is resolved from the call's page", async () => {
    const { agent, finance } = await team();
    const id = newId();
    shop.of(`${id}.hotel`).plan.push(mishaps.dropRequest);
    await lose(agent, callOf('unsure', id));
    const page = await browser.logIn(finance, '/console', { javaScriptEnabled: false });
    await page.locator('#inbox').getByRole('link').click();
    expect(await page.locator('.attention').innerText()).toContain(`"ref": "${id}.hotel"`);
    await page.getByLabel('It did not happen').check();
    await page.getByLabel('How do you know?').fill('No such booking');
    await button(page, 'Resolve').click();
    await expect.poll(() => agent.get(id)).toMatchObject({ status: 'failed', effect: 'none' });
    expect(effectsOf(shop, id)).toEqual(['flight', 'flight.undo']);
  });

  test("that is a failed undo is not settled by a second person's form about another step", async () => {
    const { agent, finance, sam } = await team();
    const id = newId();
    for (const step of ['hotel', 'flight']) shop.of(`${id}.${step}.undo`).plan.push(mishaps.answers(403));
    const path = await lose(agent, callOf('trip', id, { carState: 'held' }));
    const options = { javaScriptEnabled: false };
    const [first, stale] = [
      await browser.logIn(finance, path, options),
      await browser.logIn(sam, path, options),
    ];
    const workflowUrl = await first.getByRole('link', { name: 'Open its workflow' }).getAttribute('href');
    expect(decodeURIComponent(workflowUrl)).toContain(`/${id}/saga/`);
    async function sayUndone(page, reason) {
      await page.getByLabel('I have undone this step by hand').check();
      await page.getByLabel('How do you know?').fill(reason);
      await button(page, 'Resolve').click();
    }
    const undos = async () => (await agent.get(id)).steps.map(({ undo }) => undo?.effect);

    await sayUndone(first, 'I called the hotel');
    await expect.poll(undos).toEqual(['none', 'applied', 'applied']);
    await expect.poll(async () => (await agent.get(id)).error?.code).toBe('undo_failed');
    await sayUndone(stale, 'The hotel says that it is cancelled');
    await shows(stale, 'no longer waits for the undo of step hotel');
    expect(await undos()).toEqual(['none', 'applied', 'applied']);
  });

  test('that is a failed undo can be tried again', async () => {
    const { agent, finance } = await team();
    const id = newId();
    shop.of(`${id}.hotel.undo`).plan.push(mishaps.answers(403));
    await lose(agent, callOf('trip', id, { carState: 'held' }));
    const page = await browser.logIn(finance);
    await page.getByRole('link', { name: /^trip at/ }).click();
    await shows(page, 'An undo failed');
    await checkPage(page, 'unknown-failed-undo');
    await button(page, 'Try the undo again').click();
    await expect.poll(() => agent.get(id)).toMatchObject({ status: 'failed', effect: 'none' });
    expect(effectsOf(shop, id).slice(3)).toEqual(['car.undo', 'hotel.undo', 'flight.undo']);
  });
});
