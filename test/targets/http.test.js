import { createHash, randomBytes } from 'node:crypto';
import { rmSync } from 'node:fs';
import { Readable } from 'node:stream';
import { gzipSync } from 'node:zlib';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { startNameServer } from '../support/network/name-server.js';
import { makeCertificates, startSite } from '../support/network/sites.js';
import { newSecret, secretNamed } from '../support/network/world.js';
import { reservePort } from '../support/ports.js';
import { eventually, temporaryFolder } from '../support/processes.js';
import { useStack } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { httpAction, isPaidAt, mishaps, order, startShop } from '../support/targets/shop.js';
import { textOfHistory, useTemporal } from '../support/temporal.js';

const [token, folder] = [newSecret(), temporaryFolder('http')];
const tls = makeCertificates(folder, ['secure.test']);
const shop = useServer(startShop);
const other = useServer(startSite);
const secure = useServer(() => startSite({ tls }));
const names = useServer(() => startNameServer([]));
const latePort = await reservePort();
const stack = useStack(() => ({
  config: {
    egress: { dns: [names.address] },
    recovery: { retryFor: '3s', answerWithin: '3s' },
    targets: {
      ...shop.targets,
      shop: shop.target('shop', {
        headers: { Authorization: `Bearer ${secretNamed('token')}` },
        reads: ['POST /search'],
      }),
      risky: shop.target('risky', { risk: { write: 'high' } }),
      twinA: shop.target('twin', { headers: { 'X-Twin': 'a' } }),
      twinB: shop.target('twin', { headers: { 'X-Twin': 'b' } }),
      other: { origin: 'http://other.test', connectTo: other.address },
      secure: { origin: 'https://secure.test', connectTo: secure.address, ca: tls.caFile },
      impostor: { origin: 'https://impostor.test', connectTo: secure.address, ca: tls.caFile },
      late: { origin: 'http://late.test', connectTo: `127.0.0.1:${latePort}` },
    },
  },
}));
const temporal = useTemporal(stack);
beforeAll(() => stack().client.setSecret('token', token));
afterAll(() => rmSync(folder, { recursive: true }));

const sha256 = (bytes) => createHash('sha256').update(bytes).digest('hex');
const send = (url, payload, more) => stack().execute({ ...httpAction(url, payload), ...more });
const allow = (...rules) => ({ environment: { network: { mode: 'allowlist', allow: rules } } });

/** A path of the shop that notes what it gets. */
function route(answer = (response) => response.end('ok')) {
  const [path, seen] = [`/${newId()}`, []];
  shop.routes[path] = ({ method, url, headers }, response, body) => {
    seen.push({ method, url, headers, body, at: Date.now() });
    answer(response, seen.length, headers);
  };
  return { url: `http://shop.test${path}`, path, seen };
}
const json = (text) => (response) => response.setHeader('Content-Type', 'application/json').end(text);
const redirect = (status, location) =>
  route((response) => response.writeHead(status, { Location: location }).end());

describe('a request', () => {
  test('is sent once, verified by a re-read, and needs no sandbox', async () => {
    const id = newId();
    const request = order('keyed', id, { expectedEvidence: [isPaidAt('keyed')] });
    const observation = await stack().execute(request);
    expect(observation).toMatchObject({
      status: 'verified',
      effect: 'applied',
      result: { status: 201, body: { ref: id }, truncated: false },
    });
    expect(await stack().execute(request)).toEqual(observation);
    expect(shop.of(id).sends).toHaveLength(1);
    const record = await stack().released(id);
    expect(record.ticket).toMatchObject({
      targets: ['keyed'],
      scopes: ['keyed:read', 'keyed:write'],
      risk: 'medium',
    });
    expect(record.egress.map(({ by, method, status }) => [by, method, status])).toEqual([
      ['action', 'POST', 201],
      ['probe', 'GET', 200],
    ]);
    expect(record.placement.provider).toBeUndefined();
    expect(stack().markers()).toEqual([]);
  });

  test.each([
    [{ json: { a: [1, 'é'] } }, 'application/json', '{"a":[1,"é"]}'],
    [{ form: { a: 'x y&z', b: [1, 2] } }, 'application/x-www-form-urlencoded', 'a=x+y%26z&b=1&b=2'],
    [
      { form: { a: { b: ['c'], d: null } } },
      'application/x-www-form-urlencoded',
      'a%5Bb%5D%5B0%5D=c&a%5Bd%5D=',
    ],
    [{ body: '<a/>', headers: { 'Content-Type': 'text/xml' } }, 'text/xml', '<a/>'],
    [{ body: { base64: 'aGk=' } }, 'application/octet-stream', 'hi'],
    [{}, undefined, ''],
  ])('carries %j', async (payload, type, body) => {
    const { url, seen } = route();
    expect((await send(url, { method: 'put', ...payload })).result.body).toBe('ok');
    expect([seen[0].method, seen[0].headers['content-type'], seen[0].body.toString()]).toEqual([
      'PUT',
      type,
      body,
    ]);
  });

  test('of 5 MiB, with an answer of 5 MiB, is sent once and both go by reference', async () => {
    const [body, answer] = [randomBytes(5 << 20), randomBytes(5 << 20)];
    const { url, seen } = route((response) => response.end(answer));
    const text = body.toString('hex').slice(0, 5 << 20);
    for (const given of [{ uri: await stack().client.upload(Readable.from([body])) }, text]) {
      const observation = await send(url, { method: 'POST', body: given });
      expect(observation).toMatchObject({ status: 'completed', result: { truncated: true, bytes: 5 << 20 } });
      expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32_768);
      expect(sha256(await stack().bytesOf(observation.result.uri))).toBe(sha256(answer));
      const handle = temporal
        .client()
        .workflow.getHandle((await stack().released(observation.operationId)).placement.workflowId);
      expect(textOfHistory(await handle.fetchHistory()).length).toBeLessThan(500_000);
    }
    expect(seen.map((one) => sha256(one.body))).toEqual([sha256(body), sha256(text)]);
  });

  test('goes over verified TLS, and not to a host with another name', async () => {
    expect((await send('https://secure.test/a', { method: 'POST' })).status).toBe('completed');
    expect(await send('https://impostor.test/b', { method: 'POST' })).toMatchObject({
      effect: 'none',
      error: { code: 'target_unreachable' },
    });
    expect(secure.seen.map(({ url }) => url)).toEqual(['/a']);
  });

  test("gets the target's credentials, which an echo does not give away", async () => {
    const { url, seen } = route((response, _, { authorization }) =>
      json(gzipSync(JSON.stringify({ authorization })))(
        response.setHeader('X-Echo', authorization).setHeader('Content-Encoding', 'gzip'),
      ),
    );
    const { operationId, result } = await send(url, {
      headers: { authorization: 'mine', Range: 'bytes=0-3' },
    });
    expect(seen[0].headers).toMatchObject({ authorization: `Bearer ${token}` });
    expect(seen[0].headers.range).toBeUndefined();
    expect(result.body.authorization).toMatch(/^Bearer \*+$/);
    const kept =
      JSON.stringify(await stack().client.record(operationId)) + (await stack().bytesOf(result.uri));
    expect(kept).not.toContain(token.slice(0, 20));
  });

  test('names one of two targets at the same origin', async () => {
    const { path, seen } = route();
    await expect(send(`http://twin.test${path}`)).rejects.toThrow(/twinA and twinB share this origin/);
    await send(`http://twin.test${path}`, { target: 'twinB' });
    expect(seen.map(({ headers }) => headers['x-twin'])).toEqual(['b']);
  });

  test.each([
    [{ url: 'ftp://shop.test/' }, /url: must be an http/],
    [{ url: 'http://a:b@shop.test/' }, /must not hold a login/],
    [{ url: 'http://shop.test/', json: {} }, /method: must be given/],
    [{ url: 'http://shop.test/', method: 'POST', json: 1, body: 'x' }, /only one of/],
    [{ url: 'http://shop.test/', headers: { A: 'x\r\nB: y' } }, /headers.A: must be one line/],
    [{ url: 'http://shop.test/', headers: { Host: 'other.test' } }, /headers.Host: is set by Writ/],
    [
      { url: 'http://shop.test/', method: 'POST', json: { id: 2 ** 53 + 2 } },
      /json.id: is too large a number/,
    ],
  ])('%j is refused', async (actionPayload, message) => {
    await expect(stack().execute({ actionType: 'http', actionPayload })).rejects.toThrow(message);
  });
});

describe('an answer', () => {
  test('keeps the digits of an id, and is whole for placeholders where the Observation cuts it', async () => {
    const filler = Object.fromEntries(Array.from({ length: 5000 }, (_, at) => [`key${at}`, [{ at }]]));
    const made = route(json(`{"filler":${JSON.stringify(filler)},"id":9007199254740993}`));
    const probed = route();
    const evidence = { probe: httpAction(`${probed.url}?id={{$.body.id}}`), expect: { '$.status': 200 } };
    const observation = await send(made.url, { method: 'POST' }, { expectedEvidence: [evidence] });
    expect(observation).toMatchObject({ status: 'verified', result: { truncated: true } });
    expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32_768);
    expect(probed.seen[0].url).toMatch(/\?id=9007199254740993$/);
  });

  test.each([400, 404, 409, 429])('of %i to the first send is failed, with no effect', async (status) => {
    const id = newId();
    shop.of(id).plan.push(mishaps.answers(status));
    expect(await stack().execute(order('bare', id, { expectedEvidence: [isPaidAt('bare')] }))).toMatchObject({
      status: 'failed',
      effect: 'none',
      evidence: [],
      error: { code: 'http_error' },
      result: { status, body: { refused: status } },
    });
    expect(shop.of(id).sends).toHaveLength(1);
  });

  test('of 429 with Retry-After is waited out', async () => {
    const id = newId();
    shop.of(id).plan.push(mishaps.answers(429, { 'Retry-After': '1' }));
    expect((await stack().execute(order('bare', id))).status).toBe('completed');
    const { sends, orders } = shop.of(id);
    expect([sends.length, orders.length]).toEqual([2, 1]);
    expect(sends[1].at - sends[0].at).toBeGreaterThanOrEqual(990);
  });

  test('that is lost to a read is asked for again, also where `reads` lists a POST', async () => {
    const { seen, path } = route((response, count) =>
      count === 1 ? response.destroy() : response.writeHead(count === 2 ? 503 : 200).end(),
    );
    shop.routes['/search'] = shop.routes[path];
    expect(await send('http://shop.test/search', { method: 'POST', json: {} })).toMatchObject({
      status: 'completed',
      effect: 'none',
    });
    expect(seen).toHaveLength(3);
  });

  test('that passes the budget leaves a write applied, and says so', async () => {
    const { url, seen } = route((response) => response.end(Buffer.alloc(3 << 20)));
    const observation = await send(url, { method: 'POST' }, { resourceBudget: { egressMb: 1 } });
    expect(observation).toMatchObject({
      status: 'failed',
      effect: 'applied',
      error: { code: 'egress_blocked' },
    });
    expect(seen).toHaveLength(1);
  });
});

describe('a write that was never sent', () => {
  test('fails with no effect while the target stays down', async () => {
    expect(await send('http://late.test/', { method: 'POST' })).toMatchObject({
      status: 'failed',
      effect: 'none',
      error: { code: 'target_unreachable' },
    });
  });

  test('is tried until the target is up', async () => {
    const { operationId } = await stack().client.submit(httpAction('http://late.test/', { method: 'POST' }));
    await eventually('a retry', async () =>
      /Trying again/.test((await stack().client.get(operationId)).progress),
    );
    const late = await startSite({ port: latePort });
    expect(await stack().client.wait(operationId).finally(late.stop)).toMatchObject({
      status: 'completed',
      effect: 'applied',
    });
    expect(late.seen).toHaveLength(1);
  });
});

describe('the rules', () => {
  test('block what is no target, what is narrowed, and what is high risk', async () => {
    const [before, id] = [other.connections(), newId()];
    const blocked = (reason) => ({
      status: 'failed',
      effect: 'none',
      error: { code: 'egress_blocked' },
      blocked: [{ reason }],
    });
    expect(await send(`http://${other.address}/`)).toMatchObject(blocked('private_address'));
    expect(await send('http://unlisted.example.test/')).toMatchObject(blocked('not_allowed'));
    expect(await stack().execute(order('bare', id, allow('bare:read')))).toMatchObject(blocked('read_only'));
    expect(
      await stack().execute(order('risky', `${id}-2`, { actionPayload: order('risky', id).actionPayload })),
    ).toMatchObject({ status: 'rejected' });
    expect([other.connections(), shop.of(id).sends, names.asked]).toEqual([before, [], []]);
  });

  test('check each redirect, and name the host that is blocked', async () => {
    const { url } = redirect(302, 'http://other.test/landed');
    expect(await send(url)).toMatchObject({
      effect: 'none',
      error: { code: 'egress_blocked' },
      blocked: [{ host: 'other.test', allow: 'other:read' }],
    });
    expect(other.seen).toEqual([]);
  });

  test('let no credential follow a redirect to another origin', async () => {
    const headers = { Cookie: 'a=b', 'X-Api-Key': 'mine', Accept: 'text/plain' };
    const { url } = redirect(307, 'http://other.test/landed');
    expect((await send(url, { method: 'POST', body: 'kept', headers }, allow('other'))).status).toBe(
      'completed',
    );
    expect(other.seen).toMatchObject([{ method: 'POST', body: 'kept', headers: { accept: 'text/plain' } }]);
    for (const name of ['authorization', 'cookie', 'x-api-key'])
      expect(other.seen[0].headers[name]).toBeUndefined();
  });

  test('follow a 303 with a GET, and stop a loop', async () => {
    const page = route();
    expect((await send(redirect(303, page.path).url, { method: 'DELETE' })).effect).toBe('applied');
    expect(page.seen).toMatchObject([{ method: 'GET', headers: { authorization: `Bearer ${token}` } }]);
    const loop = redirect(302, '?again');
    expect(await send(loop.url)).toMatchObject({ status: 'failed', error: { code: 'http_error' } });
    expect(loop.seen).toHaveLength(11);
  });

  test.each([
    [303, '/orders/0'],
    [307, 'http://late.test/'],
    [302, 'http://other.test/'],
    [301, '/moved'],
  ])('leave a write unknown when its %i to %s ends badly', async (status, location) => {
    const { url, seen } = redirect(status, location);
    expect(await send(url, { method: 'POST' }, allow('late'))).toMatchObject({
      status: 'unknown',
      effect: 'unknown',
    });
    expect(seen).toHaveLength(1);
  });
});

describe('a probe', () => {
  const checked = (probe, expected = { '$.status': 200 }) => ({
    expectedEvidence: [{ probe, expect: expected }],
  });

  test('may not write, or take its host or a misspelt name from a placeholder', async () => {
    const { url, seen } = route();
    for (const [probe, message] of [
      [httpAction(url, { method: 'DELETE' }), /expectedEvidence\[0\].probe: must not change anything/],
      [httpAction(url, { headers: { 'X-HTTP-Method-Override': 'DELETE' } }), /must not change anything/],
      [httpAction('http://{{$.body.host}}/'), /cannot be program text, a host/],
      [httpAction('http://shop.test{{$.body.path}}'), /cannot be program text, a host/],
      [httpAction(`${url}/{{operationID}}`), /contains an unknown placeholder/],
    ]) {
      await expect(send(url, { method: 'POST' }, checked(probe))).rejects.toThrow(message);
    }
    expect(seen).toEqual([]);
  });

  test('takes a value as one encoded segment, and never one that climbs', async () => {
    const probed = route();
    shop.routes[`${probed.path}/a%2F..%2Fb%3Fc`] = shop.routes[probed.path];
    const evidence = checked(httpAction(`${probed.url}/{{$.body.id}}`));
    expect((await send(route(json('{"id":"a/../b?c"}')).url, {}, evidence)).status).toBe('verified');
    expect((await send(route(json('{"id":".."}')).url, {}, evidence)).error.code).toBe(
      'evidence_unavailable',
    );
    expect(probed.seen).toHaveLength(1);
  });

  test('does not prove that something is missing from an answer that was cut', async () => {
    const { url } = route(json(JSON.stringify({ error: 'x'.repeat(5 << 20) })));
    const observation = await send(
      route().url,
      {},
      checked(httpAction(url), { '$.body.error': { exists: false } }),
    );
    expect(observation.error.code).toBe('evidence_unavailable');
  });

  test('of one channel can check an action of another', async () => {
    const id = newId();
    const curl = shell(`curl -sf http://bare.test/orders -d '{"ref":"${id}"}'`, allow('bare'));
    expect(
      (await stack().execute({ ...curl, ...checked(httpAction(`http://bare.test/orders/by-ref/${id}`)) }))
        .status,
    ).toBe('verified');
    const probe = {
      actionType: 'shell',
      actionPayload: { command: 'grep -qx "$SAID" wanted', env: { SAID: '{{$.body}}' } },
    };
    const more = {
      ...workspace({ wanted: 'ok' }),
      expectedEvidence: [succeeds('', { probe })],
      artifacts: ['out.txt'],
    };
    expect(await send(route().url, {}, more)).toMatchObject({
      status: 'verified',
      skippedArtifacts: [{ path: 'out.txt', reason: 'not_found' }],
    });
  });

  test('leaves the state before and after in the record, and a failed precondition sends nothing', async () => {
    const id = newId();
    const exists = (status) => [
      {
        name: 'order',
        probe: httpAction('http://bare.test/orders/by-ref/{{operationId}}'),
        expect: { '$.status': status },
      },
    ];
    await stack().execute(order('bare', id, { preconditions: exists(404), expectedEvidence: exists(200) }));
    expect((await stack().client.record(id)).state).toEqual({
      before: [{ name: 'order', values: { '$.status': 404 } }],
      after: [{ name: 'order', values: { '$.status': 200 } }],
    });
    const refused = await stack().execute(order('bare', newId(), { preconditions: exists(200) }));
    expect([refused.error.code, shop.of(refused.operationId).sends]).toEqual(['precondition_failed', []]);
  });
});
