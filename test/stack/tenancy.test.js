import { once } from 'node:events';
import http from 'node:http';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { createGateway } from '../../dist/gateway/app.js';
import { exportParts } from '../../dist/shared/tenant-data.js';
import { toProcess } from '../support/environments.js';
import { useStack } from '../support/setups.js';
import { change, shell, workspace } from '../support/stack.js';
import { useServer } from '../support/targets/index.js';
import { startShop } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { furnish, targetsAt } from '../support/tenant.js';

const MARK = 'quince';
const shop = useServer(startShop);
const stack = useStack(() => ({ config: { targets: targetsAt(shop), recovery: { answerWithin: '1s' } } }));
const temporal = useTemporal(stack);
let acme;
let rival;
let before;

/** All that acme can see of itself. */
async function stateOfAcme() {
  const { client } = acme;
  const state = { head: (await client.admin.auditHead()).hash, tokens: await client.admin.listTokens() };
  state.environment = await client.environment(acme.environmentId);
  state.operations = await client.list();
  return {
    ...state,
    secrets: await client.listSecrets(),
    volumes: await client.listVolumes(),
    profiles: await client.admin.listProfiles(),
    approvals: await client.approvals.list(),
  };
}

beforeAll(async () => {
  acme = await furnish(stack(), shop, 'acme', MARK);
  rival = await stack().clientWith(stack().status.token, 'rival').createToken('admin');
  before = await stateOfAcme();
});
afterAll(async () => {
  await acme?.settle();
  await acme?.destroy();
});

/** Read from the gateway itself, so a new route is walked without anyone adding it here. */
const routes = [
  ...new Set(
    createGateway({ ledger: {} })
      .routes.filter(({ method }) => method !== 'ALL')
      .map(({ method, path }) => `${method} ${path}`),
  ),
].filter((route) => !['GET /healthz', 'GET /readyz', 'GET /openapi.json'].includes(route));

/** Each way to point the route at something of acme's, with a body that acme itself could send. */
async function callsOf(route) {
  const [method, path] = route.split(' ');
  const names = {
    operations: acme.operationIds,
    environments: [acme.environmentId],
    volumes: [acme.volume],
    artifacts: [acme.uri, acme.snapshot].flatMap((uri) =>
      ['acme', 'rival'].map((tenant) => uri.replace('artifact://acme', tenant)),
    ),
    secrets: [acme.secret],
    logins: Object.keys(targetsAt(shop)),
    targets: Object.keys(targetsAt(shop)),
    profiles: [acme.profile],
    tokens: [acme.tokenId],
    approvals: [acme.approvalId],
    hosts: (await stack().client.admin.listHosts()).map(({ id }) => id),
    export: exportParts,
  }[path.split('/')[2]];
  const body = {
    'POST /v1/tickets': { ...shell('true'), operationId: 'mine', identity: { tenant: 'acme' } },
    'POST /v1/tickets/revoke': { ticket: acme.unused.authorizationTicket },
    'POST /v1/operations': acme.unused,
    'POST /v1/operations/:id/resolve': { effect: 'none', reason: 'no' },
    'POST /v1/tokens': { role: 'admin' },
    'PUT /v1/profiles/:name': { cookies: [] },
    'PUT /v1/secrets/:name': { value: 'another value' },
  }[route];
  const paths = path.includes(':') ? names.map((name) => path.replace(/:\w+(\/:\w+)?/, name)) : [path];
  return paths.map((one) => ({
    method,
    path: one,
    body: method === 'GET' ? undefined : JSON.stringify(body ?? {}),
  }));
}

async function send({ method, path, body }, token, more) {
  const headers = { ...(token && { Authorization: `Bearer ${token}` }), ...more };
  // A tunnel's route is reached by CONNECT.
  if (path.endsWith('/tunnel')) {
    const [{ statusCode }, socket] = await once(
      http.request(stack().status.url + path, { method: 'CONNECT', headers }).end(),
      'connect',
    );
    socket.destroy();
    return { status: statusCode, text: '' };
  }
  const response = await fetch(stack().status.url + path, { method, headers, body });
  return { status: response.status, text: await response.text() };
}

test("acme's own token finds what the walk looks for", async () => {
  expect(routes.length).toBeGreaterThan(40);
  for (const route of routes.filter((one) => /^GET .*:/.test(one))) {
    // Nothing is sent that would add to its audit log.
    if (route.includes('/export/')) continue;
    const answers = await Promise.all((await callsOf(route)).map((call) => send(call, acme.token)));
    expect(
      answers.map(({ status }) => status),
      route,
      // Only a stopped environment has a patch. For a running one, 409 shows that it was found.
    ).toContain(route === 'GET /v1/environments/:id/diff' ? 409 : 200);
  }
});

test.each(routes)('%s gives nothing without a token, or to another tenant that names acme', async (route) => {
  for (const call of await callsOf(route)) {
    for (const token of [undefined, 'writ_unknown'])
      expect((await send(call, token, { 'Writ-Tenant': 'acme' })).status).toBe(401);
    expect((await send(call, rival, { 'Writ-Tenant': 'acme' })).status).toBe(403);
  }
});

// Those that write come last, since what rival writes under acme's names is rightly in its own lists.
const readsFirst = routes.toSorted(
  (a, b) =>
    Number(b.startsWith('GET')) - Number(a.startsWith('GET')) ||
    Number(a.startsWith('PUT')) - Number(b.startsWith('PUT')),
);
test.each(readsFirst)("%s gives another tenant's admin nothing of acme", async (route) => {
  const isOwnAffair =
    /^GET \/v1\/(?!hosts|purge)[\w/]+$|export|checkpoint|^POST \/v1\/(artifacts|tokens|console\/links)$|\/v1\/(secrets|logins|targets)\/|^PUT \/v1\/profiles/.test(
      route,
    );
  for (const call of await callsOf(route)) {
    const { status, text } = await send(call, rival);
    if (!isOwnAffair) expect([403, 404], `${call.path}: ${text}`).toContain(status);
    const echoes = [call.path.split('/')[3] ?? MARK + MARK, acme.unused.operationId];
    expect(echoes.reduce((rest, echo) => rest.replaceAll(echo, ''), text)).not.toContain(MARK);
  }
});

test.each([
  ['an artifact as a file', () => shell('cat f', workspace({ f: { uri: acme.uri } }))],
  [
    "an artifact's id under its own name",
    () => shell('cat f', workspace({ f: { uri: acme.uri.replace('acme', 'rival') } })),
  ],
  ['a snapshot', () => shell('cat note', { environment: { workspace: { snapshot: acme.snapshot } } })],
  [
    'a snapshot as an archive',
    () => shell('ls -R', { environment: { workspace: { archive: acme.snapshot } } }),
  ],
  ['a template', () => shell('cat seed', { environment: { templateRef: `${acme.template}@1` } })],
  ['an environment', () => shell('cat note', { environment: { id: acme.environmentId } })],
  ['a fork', () => change(acme.environmentId, 'fork')],
  ['a process', () => toProcess(acme.servingId, 'read')],
  ['a volume', () => shell('cat data/f', { environment: { volumes: { [acme.volume]: '/workspace/data' } } })],
])('a request of another tenant cannot bring in %s', async (_, request) => {
  const { status, result } = await stack().clientWith(rival).submit(request(), '60s');
  expect([status, result?.stdout?.text ?? '']).toEqual([expect.stringMatching(/rejected|failed/), '']);
});

test('after all this, acme is as it was, and its ticket still holds', async () => {
  await stack().clientWith(rival).revokeTicket(acme.ticketId);
  expect(await stateOfAcme()).toEqual(before);
  expect((await acme.client.submit(acme.unused, '60s')).status).toBe('completed');
});

test("by Temporal, a ticket of another tenant gets nothing of an operation with acme's id", async () => {
  const request = shell('echo mine', { operationId: acme.ran.operationId, identity: { tenant: 'rival' } });
  const authorizationTicket = await stack().clientWith(rival).issueTicket(request);
  const stolen = await temporal.execute({ ...request, identity: { tenant: 'acme' }, authorizationTicket });
  expect([stolen.error.code, stolen.result]).toEqual(['ticket_mismatch', undefined]);
});

test('a revoked token opens nothing', async () => {
  const token = await acme.client.createToken('runtime', 'leaving');
  const { tokenId } = (await acme.client.admin.listTokens()).find(({ name }) => name === 'leaving');
  await stack().cli(['token', 'revoke', tokenId, '--tenant', 'acme']);
  await expect(stack().clientWith(token).list()).rejects.toMatchObject({ code: 'unauthenticated' });
});
