import { once } from 'node:events';
import { readdirSync, readFileSync } from 'node:fs';
import http from 'node:http';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { ConsoleBrowser, checkPage, INTERNS_NEED_APPROVAL, inLedger, tabTo } from '../support/console.js';
import { onLoopback } from '../support/network/sites.js';
import { useStack } from '../support/setups.js';
import { change, shell } from '../support/stack.js';
import { newId } from '../support/targets/index.js';

const stack = useStack(() => ({
  config: { policy: { files: [INTERNS_NEED_APPROVAL], approvals: { ownerApprovesOwn: false } } },
}));

let browser;
beforeAll(async () => {
  browser = await ConsoleBrowser.start(stack());
});
afterEach(() => browser.closePages());
afterAll(() => browser?.stop());

const heading = (page, name) => page.getByRole('heading', { name, level: 1 }).waitFor();
const linkFrom = async (...flags) => (await stack().cli(['console', '--no-open', ...flags])).stdout.trim();
async function visit(link) {
  const page = await browser.newPage();
  await page.goto(link);
  return page;
}
async function ask(client) {
  const { error } = await client.submit(
    shell('true', { operationId: newId(), identity: { subject: 'intern' } }),
  );
  return error.approvalId;
}
const stateOf = async (id) => (await stack().http('GET', `/v1/approvals/${id}`)).body.state;
async function auditEntries() {
  const entries = [];
  for await (const { entry } of stack().client.admin.auditLines()) entries.push(entry);
  return entries;
}

describe('a login link', () => {
  test('opens the inbox once, survives a preview, and leaves its secret nowhere', async () => {
    const link = await linkFrom();
    expect(link.startsWith(`${stack().status.url}/console`)).toBe(true);
    expect((await fetch(link)).headers.get('Set-Cookie')).toBeNull();

    const page = await visit(link);
    await heading(page, 'Inbox');
    expect(page.url()).toBe(`${stack().status.url}/console`);
    const second = await visit(link);
    await second.getByText('This link was already used').waitFor();
    await checkPage(second, 'login-refused');

    const [cookie] = await page.context().cookies();
    expect(cookie).toMatchObject({ httpOnly: true, sameSite: 'Lax', path: '/console' });
    const files = readdirSync(stack().home, { recursive: true }).filter((name) =>
      /\.(log|db|db-wal)$/.test(name),
    );
    const stored = files.map((name) => readFileSync(join(stack().home, name), 'latin1')).join();
    expect(stored).toContain('console.logged_in');
    for (const secret of [link.split('#')[1], cookie.value]) expect(stored.includes(secret)).toBe(false);
  });

  test('logs in one of many who use it at once', async () => {
    const body = new URLSearchParams({ secret: (await stack().client.admin.createConsoleLink()).url });
    const use = () =>
      fetch(`${stack().status.url}/console/login`, { method: 'POST', body, redirect: 'manual' });
    const answers = await Promise.all([use(), use(), use(), use()]);
    expect(answers.map(({ status }) => status).sort()).toEqual([303, 401, 401, 401]);
  });

  test('for an approver decides in that name, until its token is revoked', async () => {
    const id = await ask(stack().clientWith(await stack().client.createToken('runtime')));
    const page = await visit(await linkFrom('--approver', 'finance'));
    await page.getByRole('link', { name: 'shell' }).click();
    await page.getByRole('button', { name: 'Approve' }).click();
    await page.getByText('Approved by finance').waitFor();
    expect(await stateOf(id)).toBe('approved');
    const login = (await auditEntries()).findLast(({ event }) => event === 'console.logged_in');
    expect(login).toMatchObject({
      actor: { name: 'finance', role: 'approver' },
      details: { linkMadeBy: { role: 'owner' } },
    });

    await stack().client.admin.revokeToken(login.actor.tokenId);
    await heading(page, 'Log in');
  });

  test.each([
    ['the owner', async () => [stack().status.token, stack().status.token]],
    [
      'an admin',
      async () => [
        await stack().client.createToken('admin', 'ana'),
        await stack().client.createToken('runtime', 'ana'),
      ],
    ],
  ])('that %s makes in the console cannot approve what its maker asked for', async (_, tokens) => {
    const [maker, requester] = await tokens();
    const id = await ask(stack().clientWith(requester));
    const admin = await browser.logIn(maker);
    await admin.getByRole('link', { name: 'Invite an approver' }).click();
    await tabTo(admin.getByLabel('Name'));
    await admin.keyboard.type('somebody-else\n');
    const link = await admin.locator('pre').innerText();
    await checkPage(admin, 'invite');

    const page = await visit(link);
    await heading(page, 'Inbox');
    await page.goto(`/console/approvals/${id}`);
    await page.getByRole('button', { name: 'Approve' }).click();
    await page.getByText('Nobody approves their own request').waitFor();
    expect(await stateOf(id)).toBe('pending');
  });

  test("for an approver takes an admin, and ends with that admin's token", async () => {
    const approver = stack().clientWith(await stack().client.createToken('approver'));
    await expect(approver.admin.createConsoleLink('friend')).rejects.toMatchObject({ code: 'forbidden' });
    const admin = stack().clientWith(await stack().client.createToken('admin', 'leaver'));
    const page = await visit((await admin.admin.createConsoleLink('friend')).url);
    await heading(page, 'Inbox');
    const { tokenId } = (await stack().client.admin.listTokens()).find(({ name }) => name === 'leaver');
    await stack().client.admin.revokeToken(tokenId);
    await heading(page, 'Log in');
  });
});

describe('a session', () => {
  test('starts with a token, returns to the page that was asked for, and logs out', async () => {
    const page = await visit('/console/invite');
    await checkPage(page, 'login');
    await tabTo(page.getByLabel('Token'));
    await page.keyboard.type('writ_wrong\n');
    await page.getByText('This token is not valid').waitFor();
    await page.getByLabel('Token').fill(stack().status.token);
    await page.keyboard.press('Enter');
    await heading(page, 'Invite an approver');

    const cookies = await page.context().cookies();
    await page.getByRole('button', { name: 'Log out' }).click();
    await heading(page, 'Log in');
    await page.context().addCookies(cookies);
    await page.goto('/console');
    await heading(page, 'Log in');
    expect((await auditEntries()).slice(-2).map(({ event }) => event)).toEqual([
      'console.logged_in',
      'console.logged_out',
    ]);
  });

  test('never leads to another site after logging in', async () => {
    for (const next of [
      '//other.test',
      'https://other.test/console',
      '/console/..//other.test',
      '/console\\@other.test',
    ]) {
      const body = new URLSearchParams({ secret: stack().status.token, next });
      const { headers } = await fetch(`${stack().status.url}/console/login`, {
        method: 'POST',
        body,
        redirect: 'manual',
      });
      expect(headers.get('Location')).toBe('/console');
    }
  });

  test('expires, as a link does, and the sweep removes both', async () => {
    const page = await browser.logIn();
    const { url } = await stack().client.admin.createConsoleLink('late');
    await inLedger(stack(), (db) =>
      db.updateTable('consoleSessions').set({ expiresAt: new Date().toISOString() }).execute(),
    );
    await heading(page, 'Log in');
    await page.goto(url);
    await page.getByText('or has expired').waitFor();
    await stack().client.sweep();
    expect(await inLedger(stack(), (db) => db.selectFrom('consoleSessions').selectAll().execute())).toEqual(
      [],
    );
    expect((await stack().client.admin.listTokens()).map(({ name }) => name)).not.toContain('late');
  });

  test('opens neither the HTTP API nor, through a forwarded port, reaches a sandbox', async () => {
    const page = await browser.logIn();
    const [{ name, value }] = await page.context().cookies();
    const headers = { Cookie: `${name}=${value}` };
    expect((await stack().http('GET', '/v1/approvals', undefined, { token: null, headers })).status).toBe(
      401,
    );

    await stack().execute(change('web', 'create'));
    const echo =
      'require("http").createServer((q, s) => s.end(q.headers.cookie)).listen(8000, () => console.log("up"))';
    await stack().begin(`node -e '${echo}'`, { environment: { id: 'web' } });
    const forward = stack().spawn(['env', 'forward', 'web', '0:8000']);
    try {
      const [address] = await once(forward.stdout, 'data');
      await page.goto(`${String(address).trim()}/console`);
      expect(await page.locator('body').innerText()).toBe(`${name}=${'0'.repeat(value.length)}`);
    } finally {
      forward.kill();
      await stack().execute(change('web', 'destroy', {}, { discard: true }));
    }
  });
});

describe('a request from elsewhere', () => {
  test("cannot post a form or frame a page, even from another port of the gateway's host", async () => {
    const id = await ask(stack().clientWith(await stack().client.createToken('runtime')));
    const path = `/console/approvals/${id}`;
    const page = await browser.logIn(undefined, path);
    const csrf = await page.locator('[name=csrf]').first().inputValue();
    for (const form of [{}, { csrf: 'wrong' }])
      expect((await page.request.post(path, { form: { ...form, decision: 'approve' } })).status()).toBe(403);

    const url = stack().status.url + path;
    const markup = `<iframe src="${url}"></iframe><form method="post" action="${url}">
      <input name="csrf" value="${csrf}"><button name="decision" value="approve">Go</button></form>`;
    const neighbour = await onLoopback(
      http.createServer((_, response) =>
        response.writeHead(200, { 'Content-Type': 'text/html' }).end(markup),
      ),
    );
    try {
      await page.goto(`http://${neighbour.address}`);
      expect(await page.frames()[1].getByRole('button', { name: 'Approve' }).count()).toBe(0);
      await page.getByRole('button', { name: 'Go' }).click();
      await page.getByText('This form came from another site').waitFor();
    } finally {
      await neighbour.stop();
    }
    expect(await stateOf(id)).toBe('pending');
    expect(browser.problems.splice(0).join()).toMatch(/^$|frame-ancestors/);
  });

  test.each([
    ['a foreign Host', 403, { headers: { Host: 'rebound.test' } }],
    ['localhost', 200, { headers: { Host: 'localhost' } }],
    ['a foreign Origin', 403, { method: 'POST', headers: { Origin: 'http://other.test' } }],
    ['a huge form', 413, { method: 'POST', headers: { 'Content-Length': 10_000_000 } }],
  ])('with %s gets %i, and the strict policy', async (_, status, options) => {
    const request = http.request(`${stack().status.url}/console/login`, { ...options, agent: false }).end();
    const [{ statusCode, headers }] = await once(request, 'response');
    request.destroy();
    expect(statusCode).toBe(status);
    expect(headers['content-security-policy']).toMatch(
      /^default-src 'none'; script-src 'self';.*frame-ancestors 'none'/,
    );
  });
});
