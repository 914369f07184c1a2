import { readFileSync, rmSync } from 'node:fs';
import https from 'node:https';
import { join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { startHolds } from '../crash/support/holds.js';
import { makeCertificates, onLoopback } from '../support/network/sites.js';
import { reservePort } from '../support/ports.js';
import { eventually, ROOT, temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { PASSWORD, startWebShop } from '../support/targets/web-shop.js';

const example = (name) => join(ROOT, 'examples/browser', name);
const folder = temporaryFolder('router');
afterAll(() => rmSync(folder, { recursive: true }));
const tls = makeCertificates(folder, ['shop.example.com', 'api.shop.example.com']);
const shop = useServer(() => startWebShop(tls));
const holds = useServer(startHolds);
const apiPort = await reservePort();

/** The example as it stands, with its targets on loopback. */
function config(change = () => {}) {
  const given = parse(readFileSync(example('writ.yaml'), 'utf8'));
  Object.assign(given.targets.shop, { connectTo: shop.address, ca: tls.caFile });
  Object.assign(given.targets['shop-api'], { connectTo: `127.0.0.1:${apiPort}`, ca: tls.caFile });
  change(given.capabilities.order, given.targets);
  return { ...given, recovery: { answerWithin: '1s' } };
}
const stack = useStack(() => ({ config: config(), env: holds.env }));

let api;
async function startApi(answer = (response) => response.writeHead(201).end(), { applies = true } = {}) {
  const handle = async (request, response) => {
    const order = await json(request);
    if (applies) shop.orders.push({ ...order, user: 'api' });
    answer(response);
  };
  api = await onLoopback(https.createServer(tls, handle), apiPort);
}
afterEach(async () => {
  await api?.stop();
  api = undefined;
});

beforeAll(async () => {
  await stack().client.setSecret('shop-password', PASSWORD);
  expect((await stack().json(['submit', example('login.yaml')])).status).toBe('verified');
});

const call = (more) => ({
  ...parse(readFileSync(example('order.yaml'), 'utf8')),
  operationId: newId(),
  ...more,
});
const buyersOf = ({ operationId }) => shop.ordersOf(operationId).map(({ user }) => user);
const routingOf = async ({ operationId }) => (await stack().client.record(operationId)).routing;

test('a capability succeeds by its API, and the record says why each other route lost', async () => {
  await startApi();
  const observation = await stack().json(['submit', example('order.yaml')]);
  expect([observation.status, observation.route, buyersOf(observation)]).toEqual([
    'verified',
    'api',
    ['api'],
  ]);
  expect(await routingOf(observation)).toMatchObject({
    chosen: 'api',
    routes: [
      { name: 'api' },
      { name: 'browser', whyNot: 'It ranks below api in determinism, auditability, security.' },
      { name: 'by-hand', whyNot: 'A person is asked last.' },
    ],
  });
});

test('with the API refusing connections it succeeds by browser', async () => {
  const observation = await stack().execute(call());
  expect([observation.status, observation.route, buyersOf(observation)]).toEqual([
    'verified',
    'browser',
    ['buyer'],
  ]);
  expect((await routingOf(observation)).routes[0].whyNot).toContain('It had no effect (target_unreachable)');
});

test("with the API's answer lost it does not try the browser", async () => {
  await startApi((response) => response.destroy());
  const connections = shop.connections();
  const observation = await stack().execute(call());
  expect([observation.status, observation.route, buyersOf(observation), shop.connections()]).toEqual([
    'unknown',
    'api',
    ['api'],
    connections,
  ]);
  expect(
    (await stack().client.resolve(observation.operationId, { effect: 'applied', reason: 'seen' })).status,
  ).toBe('verified');
});

test("the browser is no way around the API's refusal", async () => {
  await startApi((response) => response.writeHead(403).end(), { applies: false });
  const observation = await stack().execute(call());
  expect([observation.error.code, observation.route, buyersOf(observation)]).toEqual([
    'http_error',
    'api',
    [],
  ]);
});

test('a worker that is killed between two routes takes the second once', async () => {
  const request = call();
  holds.holdAt('execute.after-record', request.operationId);
  await stack().client.submit(request);
  await eventually('the first outcome', () => holds.isHeld('execute.after-record', request.operationId));
  await stack().crash('worker');
  expect([(await stack().final(request.operationId)).status, buyersOf(request)]).toEqual([
    'verified',
    ['buyer'],
  ]);
});

test("when no channel works a person is asked, whose word is then verified like any route's", async () => {
  // This user has never logged in, so the browser finds no order form.
  const [honest, mistaken] = await Promise.all(
    ['a', 'b'].map((onBehalfOf) => stack().execute(call({ identity: { onBehalfOf } }))),
  );
  expect(honest).toMatchObject({
    ...{
      status: 'unknown',
      route: 'by-hand',
      error: { code: 'awaiting_person' },
      artifacts: [{ path: 'browser/trace.jsonl' }],
    },
    result: { instructions: `Phone the shop for a large box, under the reference ${honest.operationId}.` },
  });
  shop.orders.push({ ref: honest.operationId, size: 'large' });
  const resolve = ({ operationId }) =>
    stack().json(['resolve', operationId, '--effect', 'applied', '--reason', 'phoned']);
  expect([(await resolve(honest)).status, (await resolve(mistaken)).error.code]).toEqual([
    'verified',
    'evidence_failed',
  ]);
});

test('a route that keeps failing sinks below the next, for that tenant alone', async () => {
  await eventually(
    'the API to sink',
    async () => (await routingOf(await stack().execute(call()))).routes[0].name === 'browser',
    120_000,
  );
  await startApi();
  const observation = await stack().execute(call());
  expect([observation.route, (await routingOf(observation)).routes[1].whyNot]).toEqual([
    'browser',
    'It ranks below browser in success.',
  ]);
  expect((await stack().clientWith(stack().status.token, 'acme').submit(call(), '60s')).route).toBe('api');
});

test('the order in writ.yaml does not count, and the riskiest route sets the risk of all', async () => {
  await startApi();
  const risky = (order, targets) => {
    order.routes.reverse();
    targets.shop.risk = { write: 'high' };
  };
  stack().configure(config(risky));
  await stack().up();
  const [client, request] = [stack().clientWith(stack().status.token, 'fresh'), call()];
  const { error } = await client.submit(request);
  expect([error.code, buyersOf(request)]).toEqual(['approval_required', []]);
  await client.approvals.approve(error.approvalId);
  expect((await client.submit(request, '60s')).route).toBe('api');
});

test('a click that sent a request is followed by no other route, whatever its method', async () => {
  let visits = 0;
  shop.pages['/offer'] = '<a href=/buy>Buy</a>';
  shop.pages['/buy'] = (response) => response.end(`Bought ${++visits}`);
  const steps = [
    { goto: 'https://shop.example.com/offer' },
    { click: 'a' },
    { wait: '#thanks', timeoutMs: 200 },
  ];
  stack().configure(config((order) => Object.assign(order.routes[1].action.actionPayload, { steps })));
  await stack().up();
  const { status, route } = await stack().clientWith(stack().status.token, 'clicking').submit(call(), '60s');
  expect([status, route, visits]).toEqual(['failed', 'browser', 1]);
});

test.each([
  [
    'evidence of its own',
    (order) => Object.assign(order.routes[1], { expectedEvidence: [] }),
    /routes\[1\].expectedEvidence: is an unknown key/,
  ],
  [
    "evidence that reads one route's result",
    (order) => Object.assign(order.expectedEvidence[0].expect, { '$.body.id': '{{$.body.id}}' }),
    /must hold on every route/,
  ],
  [
    'a person and no evidence',
    (order) => Object.assign(order, { expectedEvidence: [] }),
    /a person's word verifies nothing/,
  ],
])('a route with %s is refused', async (_, change, message) => {
  stack().configure(config(change));
  expect((await stack().cli(['up'])).stderr).toMatch(message);
});
