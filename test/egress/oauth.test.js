import { once } from 'node:events';
import { readFileSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import http from 'node:http';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import { createSecureContext } from 'node:tls';
import { toNodeHandler } from '@modelcontextprotocol/node';
import { createMcpHandler, McpServer } from '@modelcontextprotocol/server';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { z } from 'zod';
import { loadConfig } from '../../dist/config/config.js';
import { locateHome } from '../../dist/config/home.js';
import { Dialer } from '../../dist/egress/dialer.js';
import { Refresher } from '../../dist/egress/oauth/refresher.js';
import { createResolver } from '../../dist/egress/resolver.js';
import { Secrets } from '../../dist/stores/secrets.js';
import { openConfiguredLedger } from '../../dist/workers/open-ledger.js';
import { onLoopback } from '../support/network/sites.js';
import { allowing, newSecret, secretNamed, useWorld } from '../support/network/world.js';
import { reservePort } from '../support/ports.js';
import { eventually } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { filesWith } from '../support/stored-text.js';
import { startAuthorizationServer } from '../support/targets/authorization-server.js';
import { httpAction } from '../support/targets/shop.js';
import { mcpAction } from '../support/targets/tracker.js';

const clientSecret = newSecret();
const orders = [];
const issues = [];
let redirectUri;

/** An MCP server that takes only tokens which were issued for it. `metadata` overrides what it says of itself. */
async function startProtectedTracker(login) {
  const handle = toNodeHandler(
    createMcpHandler(() => {
      const server = new McpServer({ name: 'tracker', version: '1' });
      server.registerTool('create_issue', { inputSchema: z.object({ title: z.string() }) }, ({ title }) => {
        issues.push(title);
        return { content: [{ type: 'text', text: 'created' }] };
      });
      return server;
    }),
  );
  const tracker = await onLoopback(
    http.createServer(async (request, response) => {
      const { url, metadata } = tracker;
      if (request.url === '/about') {
        response.setHeader('Content-Type', 'application/json');
        return response.end(
          JSON.stringify({ resource: url, authorization_servers: [login.issuer], ...metadata }),
        );
      }
      if (request.url === '/.well-known/oauth-authorization-server')
        return response.end(await (await fetch(`${login.issuer}/.well-known/openid-configuration`)).text());
      if ((await login.tokenOf(request))?.aud === url) return handle(request, response);
      const challenge = `Bearer resource_metadata="${new URL('/about', url)}", scope="orders"`;
      response.writeHead(401, { 'WWW-Authenticate': challenge }).end();
    }),
  );
  return Object.assign(tracker, { url: `http://${tracker.address}/mcp` });
}

const world = useWorld(async (world) => {
  redirectUri = `http://127.0.0.1:${await reservePort()}/done`;
  world.login = await startAuthorizationServer({
    origin: 'https://other.test',
    tls: { ...world.tls, ca: readFileSync(world.tls.caFile) },
    clients: [
      {
        client_id: 'writ',
        client_secret: clientSecret,
        redirect_uris: [redirectUri],
        grant_types: ['authorization_code', 'refresh_token'],
      },
    ],
  });
  world.trackerLogin = await startAuthorizationServer();
  world.tracker = await startProtectedTracker(world.trackerLogin);
  world.routes['*'] = async (request, response) => {
    const [token, body] = [await world.login.tokenOf(request), await text(request)];
    if (!token || request.url === '/never') return response.writeHead(401).end('Log in');
    const challenge = 'Bearer error="insufficient_scope", scope="refunds:write"';
    if (request.url === '/refunds') return response.writeHead(403, { 'WWW-Authenticate': challenge }).end();
    if (request.method === 'POST') orders.push(body);
    response.end(request.url === '/echo' ? request.headers.authorization : token.accountId);
  };
});

const stack = useStack(() => {
  const shop = (oauth) => ({
    origin: 'https://shop.test',
    connectTo: world.secure.address,
    reads: ['POST /search'],
    oauth: {
      clientId: 'writ',
      clientSecret: secretNamed('client-secret'),
      scope: 'orders offline_access',
      connectTo: world.login.address,
      redirectUri,
      ...oauth,
    },
  });
  return world.stackOptions({
    targets: {
      shop: shop({ issuer: 'https://other.test' }),
      named: {
        ...shop({ authorizationUrl: 'https://other.test/auth', tokenUrl: 'https://other.test/token' }),
        origin: 'https://git.test',
      },
      tracker: { mcp: world.tracker.url },
      plain: { origin: 'https://docs.example.test' },
    },
  });
});

beforeAll(() => stack().client.setSecret('client-secret', clientSecret));
beforeEach(() => {
  for (const server of [world.login, world.trackerLogin])
    Object.assign(server, { account: 'ada', lifetimeSeconds: 3600 });
  world.tracker.metadata = {};
  for (const list of [orders, issues]) list.splice(0);
});

/** Runs `writ target login`, and plays the browser. `arrive` gets the address that the browser is sent back to. */
async function logIn(target, { flags = [], arrive = (url) => fetch(url) } = {}) {
  const command = stack().spawn(['target', 'login', target, '--no-open', ...flags]);
  const [stderr, ended] = [text(command.stderr), once(command, 'close')];
  const { value: link } = await createInterface({ input: command.stdout })[Symbol.asyncIterator]().next();
  if (link)
    await arrive(await (target === 'tracker' ? world.trackerLogin : world.login).browse(link), command);
  return { code: (await ended)[0], stderr: await stderr, link: link && new URL(link) };
}
const logInQuickly = async (target, user) => {
  const { admin } = stack().client;
  const { url, pending } = await admin.beginLogin(target, { redirectUri }, user);
  const { search } = await (target === 'tracker' ? world.trackerLogin : world.login).browse(url);
  const finish = () => admin.finishLogin(target, { pending, response: search.slice(1) }, user);
  await finish();
  return finish;
};
const get = (path = '/me', more) => stack().execute({ ...httpAction(`https://shop.test${path}`), ...more });
const post = (body, path = '/orders') =>
  stack().execute(httpAction(`https://shop.test${path}`, { method: 'POST', body }));
const createIssue = (title) => stack().execute(mcpAction('tracker', 'create_issue', { title }));
const needsLogin = (target) => ({
  effect: 'none',
  error: { code: 'login_required', message: expect.stringContaining(`\`writ target login ${target}\``) },
});

describe('an MCP target with only a URL', () => {
  test('asks for a login, and works after one until the logout', async () => {
    expect(await createIssue('early')).toMatchObject(needsLogin('tracker'));
    const { code, link, stderr } = await logIn('tracker');
    expect(code, stderr).toBe(0);
    expect(Object.fromEntries(link.searchParams)).toMatchObject({
      code_challenge_method: 'S256',
      resource: world.tracker.url,
      scope: 'orders offline_access',
    });
    expect(await createIssue('first')).toMatchObject({ status: 'completed', effect: 'applied' });

    const token = { headers: { authorization: world.trackerLogin.issued.at(-2) } };
    expect(await world.trackerLogin.tokenOf(token)).toBeDefined();
    expect((await stack().cli(['target', 'logout', 'tracker'])).stderr).toContain('The server revoked');
    expect(await world.trackerLogin.tokenOf(token)).toBeUndefined();
    expect(await createIssue('late')).toMatchObject(needsLogin('tracker'));
    expect(issues).toEqual(['first']);
  });

  test('a call goes through once after its token was revoked, and not after its login was', async () => {
    await logInQuickly('tracker');
    await createIssue('before');
    await world.trackerLogin.revoke('AccessToken');
    expect(await createIssue('renewed')).toMatchObject({ status: 'completed' });
    expect(world.trackerLogin.refreshes()).toMatchObject([{ resource: world.tracker.url, status: 200 }]);
    await world.trackerLogin.revoke('AccessToken', 'RefreshToken');
    expect(await createIssue('dead')).toMatchObject(needsLogin('tracker'));
    expect(issues).toEqual(['before', 'renewed']);
  });

  test.each([
    ['another resource', () => ({ resource: 'https://shop.test/mcp' }), /another resource/],
    [
      'a private server',
      () => ({ authorization_servers: ['https://inside.example.test'] }),
      /private address/,
    ],
    ['a server without TLS', () => ({ authorization_servers: ['http://other.test'] }), /not HTTPS/],
    [
      "another server's metadata",
      () => ({ authorization_servers: [new URL(world.tracker.url).origin] }),
      /issuer mismatch/i,
    ],
    ["Writ's own port", () => ({ authorization_servers: [stack().status.url] }), /own ports/],
  ])('refuses metadata that names %s', async (_, metadata, message) => {
    world.tracker.metadata = metadata();
    await expect(stack().client.admin.beginLogin('tracker', { redirectUri })).rejects.toMatchObject({
      code: 'login_failed',
      message: expect.stringMatching(message),
    });
  });

  test('the command waits past a response with another state, and refuses one from another issuer', async () => {
    const { code, stderr } = await logIn('tracker', {
      async arrive(url) {
        const changed = (name, value) => String(url).replace(new RegExp(`${name}=[^&]*`), `${name}=${value}`);
        expect((await fetch(changed('state', 'other'))).status).toBe(404);
        expect((await fetch(changed('iss', 'https://other.test'))).status).toBe(400);
      },
    });
    expect({ code, stderr }).toEqual({
      code: expect.toSatisfy((one) => one > 0),
      stderr: expect.stringMatching(/issuer/i),
    });
    expect(world.trackerLogin.seen).toEqual([]);
  });

  test('a person who declines is told so', async () => {
    world.trackerLogin.account = undefined;
    expect((await logIn('tracker')).stderr).toContain('access_denied');
  });
});

describe('an HTTP target', () => {
  test('is rejected without a login, and takes one from named endpoints and a pasted address', async () => {
    const request = () => stack().execute(httpAction('https://git.test/me'));
    expect(await request()).toMatchObject({ status: 'rejected', ...needsLogin('named') });
    const { code, stderr } = await logIn('named', {
      flags: ['--scope', 'orders'],
      arrive: (url, command) => command.stdin.write(`${url}\n`),
    });
    expect(code, stderr).toBe(0);
    expect(stderr).toContain('no refresh token');
    expect((await request()).result.body).toBe('ada');
    await world.login.revoke('AccessToken');
    expect(await request()).toMatchObject(needsLogin('named'));
  });

  test('a write that lacks a scope names the login that adds it', async () => {
    await logInQuickly('shop');
    expect(await post('refund', '/refunds')).toMatchObject(
      needsLogin("shop --scope 'orders offline_access refunds:write'"),
    );
    expect(world.login.refreshes()).toEqual([]);
  });

  test('the link is opened in a browser', async () => {
    const [browser, opened] = [join(world.folder, 'browser'), join(world.folder, 'opened')];
    writeFileSync(browser, `#!/bin/sh\nprintf %s "$1" > ${opened}\n`, { mode: 0o755 });
    const running = stack().cli(['target', 'login', 'shop'], { env: { BROWSER: browser } });
    const link = await eventually('the browser', () => readFile(opened, 'utf8').catch(() => ''));
    expect(await (await fetch(await world.login.browse(link))).text()).toContain('logged in to shop');
    expect(await running).toMatchObject({ code: 0, stdout: `${link}\n` });
  });

  test('only an admin logs in, and only to a target that takes a login', async () => {
    const token = await stack().client.createToken('runtime');
    expect((await stack().http('POST', '/v1/logins/shop', { redirectUri }, { token })).status).toBe(403);
    expect(
      (await stack().http('POST', '/v1/logins/shop', { redirectUri: 'https://other.test/' })).status,
    ).toBe(400);
    expect((await logIn('plain')).stderr).toContain('takes no OAuth login');
    expect((await logIn('absent')).stderr).toContain('There is no target absent');
  });

  test('a token is used by actions and sandboxes, and is seen nowhere', async () => {
    await logInQuickly('shop');
    const [accessToken] = world.login.issued.slice(-2);
    const hidden = `Bearer ${'*'.repeat(accessToken.length)}`;
    const action = await get('/echo');
    expect(action.result.body).toBe(hidden);
    const command = await stack().execute(
      allowing(['shop'], 'curl -s https://shop.test/echo | rev | tr -d "\\n"'),
    );
    expect([...command.result.stdout.text].reverse().join('')).toBe(hidden);
    expect(world.secure.seen.map(({ headers }) => headers.authorization)).toEqual(
      Array(2).fill(`Bearer ${accessToken}`),
    );

    const events = [];
    for await (const { entry } of stack().client.admin.auditLines()) events.push(entry.event);
    expect(events).toContain('login.stored');
    const holding = (texts) => filesWith(stack().home, texts, '--exclude-dir=sandboxes');
    expect(await holding(command.operationId)).toContain('ledger.db');
    expect(await holding(world.login.issued)).toBe('');
  });

  test("a user's login outranks the tenant's, and another tenant has neither", async () => {
    const finishAgain = await logInQuickly('shop');
    await finishAgain();
    world.login.account = 'grace';
    await logInQuickly('shop', 'user-9');
    const accountOf = async (onBehalfOf) => (await get('/me', { identity: { onBehalfOf } })).result.body;
    expect([await accountOf('user-9'), await accountOf('user-8')]).toEqual(['grace', 'ada']);
    const other = stack().clientWith(stack().status.token, 'other');
    await expect(other.admin.removeLogin('shop')).rejects.toMatchObject({ code: 'not_found' });
    const { url, pending } = await stack().client.admin.beginLogin('shop', { redirectUri });
    const response = (await world.login.browse(url)).search.slice(1);
    await expect(other.admin.finishLogin('shop', { pending, response })).rejects.toMatchObject({
      code: 'login_failed',
    });
    expect(await other.submit(httpAction('https://shop.test/me'), '30s')).toMatchObject(needsLogin('shop'));

    await world.login.revoke('AccessToken', 'RefreshToken');
    await logInQuickly('shop');
    expect(await get('/me', { identity: { onBehalfOf: 'user-9' } })).toMatchObject(
      needsLogin('shop --user user-9'),
    );
  });
});

describe('a refresh', () => {
  /** Logs in with a token that is due for a refresh when this returns. */
  async function logInBriefly() {
    world.login.lifetimeSeconds = 1;
    await logInQuickly('shop');
    world.login.lifetimeSeconds = 3600;
    await sleep(1000);
  }
  const statusesSeen = () => world.login.refreshes().map(({ status }) => status);

  test('comes before a token expires, and once for parallel actions and commands', async () => {
    await logInBriefly();
    world.login.mishaps.push(() => sleep(500));
    const curls = allowing(
      ['shop'],
      'for n in 1 2 3 4; do curl -sf https://shop.test/orders -d c$n & done; wait',
    );
    await Promise.all([stack().execute(curls), ...['a1', 'a2', 'a3'].map((body) => post(body))]);
    expect(orders.toSorted()).toEqual(['a1', 'a2', 'a3', 'c1', 'c2', 'c3', 'c4']);
    expect(world.secure.seen).toHaveLength(7);
    expect(statusesSeen()).toEqual([200]);
  });

  test('is sent once by several workers that share the ledger', async () => {
    await logInBriefly();
    const home = locateHome(stack().home);
    const config = loadConfig(home);
    const owner = { tenant: (await stack().client.admin.auditHead()).tenant, target: 'shop' };
    const resolve = createResolver([world.names.address]);
    const trusted = () => createSecureContext({ ca: readFileSync(world.tls.caFile) });
    const createDialer = (own) => new Dialer({ ownPorts: [], resolve, trusted, ...own });
    const databases = await Promise.all(
      [1, 2, 3].map(async () => (await openConfiguredLedger(home, config)).database),
    );
    const workers = databases.map(
      (database) =>
        new Refresher({ secrets: new Secrets(database, config.secrets.keyFile), settings: {}, createDialer }),
    );
    const stale = await workers[0].logins.get(owner);
    world.login.mishaps.push(() => sleep(500));
    const [{ result }] = await Promise.all([
      get(),
      ...workers.map((one) => one.refresh(owner, config.targets.shop, stale)),
    ]);
    expect(result.body).toBe('ada');
    expect(statusesSeen()).toEqual([200]);

    // A worker that dies after it has sent the rotating token leaves its claim behind.
    await workers[0].logins.update(owner, (login) => ({
      ...login,
      expiresAt: 1,
      refreshAt: 1,
      refreshingUntil: Date.now() + 300,
    }));
    expect(await get()).toMatchObject(needsLogin('shop'));
    expect(statusesSeen()).toEqual([200]);
    await Promise.all(databases.map((database) => database.destroy()));
  });

  test('follows a 401: a read is sent again, and a write is not', async () => {
    await logInQuickly('shop');
    const requestsAfterRevoking = async (send) => {
      await world.login.revoke('AccessToken');
      world.secure.seen.splice(0);
      return { ...(await send()), requests: world.secure.seen.length };
    };
    expect(await requestsAfterRevoking(get)).toMatchObject({ status: 'completed', requests: 2 });
    expect(await requestsAfterRevoking(() => post('query', '/search'))).toMatchObject({
      status: 'completed',
      requests: 2,
    });
    expect(await requestsAfterRevoking(() => post('refused'))).toMatchObject({
      effect: 'none',
      error: { code: 'http_error', message: expect.stringContaining('renewed the token') },
      requests: 1,
    });
    expect(await post('again')).toMatchObject({ effect: 'applied' });

    const inSandbox = (command) => () => stack().execute(allowing(['shop'], command));
    expect(await requestsAfterRevoking(inSandbox('curl -s https://shop.test/me'))).toMatchObject({
      result: { stdout: { text: 'ada' } },
      requests: 2,
    });
    expect(
      await requestsAfterRevoking(
        inSandbox('for n in 1 2; do curl -s https://shop.test/orders -d try$n; done'),
      ),
    ).toMatchObject({
      result: { stdout: { text: 'Log inada' } },
      warnings: [expect.stringContaining('renewed the token')],
      requests: 2,
    });
    expect(orders).toEqual(['query', 'again', 'try2']);
    expect(statusesSeen()).toEqual(Array(5).fill(200));
  });

  test('is not repeated for a path that refuses every token', async () => {
    await logInQuickly('shop');
    await stack().execute(allowing(['shop'], 'curl -s "https://shop.test/never#[1-5]"'));
    expect(world.secure.seen).toHaveLength(6);
    expect(statusesSeen()).toEqual([200]);
  });

  test('that the server cannot serve leaves the login intact', async () => {
    await logInBriefly();
    world.login.mishaps.push('unavailable');
    expect(await post('early')).toMatchObject({ effect: 'none', error: { code: 'target_unreachable' } });
    await expect.poll(async () => (await get()).status, { interval: 700 }).toBe('completed');
    expect(orders).toEqual([]);
  });

  test('whose answer is lost does not send a rotating token again, and a command is told to log in', async () => {
    await logInBriefly();
    await get();
    await world.login.revoke('AccessToken');
    world.login.mishaps.push('drop');
    const { result, blocked } = await stack().execute(allowing(['shop'], 'curl -s https://shop.test/me'));
    expect(result.stdout.text).toContain('`writ target login shop`');
    expect(blocked).toMatchObject([{ reason: 'login_required' }]);
    expect(await post('late')).toMatchObject(needsLogin('shop'));
    expect(statusesSeen()).toEqual([200, 200]);
  });

  test('is saved even if the operation that began it is cancelled', async () => {
    await logInBriefly();
    const { operationId } = await new Promise((resolve) => {
      const submitted = stack().client.submit(httpAction('https://shop.test/me'), '0s');
      world.login.mishaps.push(async () => {
        await stack().client.cancel((await submitted).operationId);
        resolve(await stack().final((await submitted).operationId));
      });
    });
    expect((await stack().client.get(operationId)).status).toBe('cancelled');
    expect((await get()).result.body).toBe('ada');
    expect(statusesSeen()).toEqual([200]);
  });
});
