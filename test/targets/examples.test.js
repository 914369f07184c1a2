import { existsSync, readFileSync, rmSync, symlinkSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { json } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { mcpSession } from '../support/mcp.js';
import { makeCertificates, startSite } from '../support/network/sites.js';
import { mustRun, ROOT, temporaryFolder } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { postgresObstacle, startPostgres } from '../support/targets/postgres.js';
import { sshdObstacle, startSshd } from '../support/targets/sshd.js';

const folder = temporaryFolder('examples');
const tls = makeCertificates(folder, ['payments.example.com', 'web-1.example.com']);
afterAll(() => rmSync(folder, { recursive: true }));

const fileOf = (example, name) => join(ROOT, 'examples', example, `${name}.yaml`);

/** The example's own writ.yaml, with each target led to a server of the test's. */
function configOf(example, detours = {}) {
  const config = parse(readFileSync(fileOf(example, 'writ'), 'utf8'));
  for (const [name, detour] of Object.entries(detours)) Object.assign(config.targets[name], detour);
  return config;
}

describe('the refund capability', () => {
  const refunds = [];
  /** While it is set, the answer to a refund is lost. */
  let onLostAnswer;
  afterEach(() => {
    onLostAnswer = undefined;
  });
  async function serve(request, response) {
    const reply = (body) =>
      response
        .writeHead(body ? 200 : 404, { 'Content-Type': 'application/json' })
        .end(JSON.stringify(body ?? {}));
    const { pathname, searchParams } = new URL(request.url, 'https://payments.example.com');
    const [, kind, id] = pathname.split('/').map(decodeURIComponent);
    if (request.headers.authorization !== 'Bearer live-token') return response.writeHead(401).end();
    if (request.method === 'POST') {
      refunds.push({ id: `re_${refunds.length}`, orderId: id, state: 'succeeded', ...(await json(request)) });
      if (!onLostAnswer) return reply(refunds.at(-1));
      await onLostAnswer();
      return response.destroy();
    }
    if (kind === 'orders') return reply({ refundableCents: 2000 });
    if (request.method === 'DELETE')
      return reply(
        Object.assign(
          refunds.find((one) => one.id === id),
          { state: 'reversed' },
        ),
      );
    // It has no way to fetch one refund.
    const data = refunds.filter(({ orderId }) => orderId === searchParams.get('order'));
    reply(id ? undefined : { data, has_more: false });
  }
  const provider = useServer(() => startSite({ tls, routes: { '*': serve } }));
  const config = () => configOf('refund', { payments: { connectTo: provider.address, ca: tls.caFile } });
  const stack = useStack(() => ({ config: config() }));
  beforeAll(() => stack().client.setSecret('payments-token', 'live-token'));
  const call = (input, more) => ({
    operationId: newId(),
    actionType: 'capability',
    actionPayload: { name: 'refund', input },
    ...more,
  });

  test('refunds once although its answer is lost, and can be undone', async () => {
    onLostAnswer = () => {};
    const submit = () => stack().json(['submit', fileOf('refund', 'request')]);
    expect([await submit(), await submit()]).toMatchObject(
      Array(2).fill({ code: 0, status: 'verified', effect: 'applied' }),
    );
    expect((await stack().json(['compensate', 'refund-ord_1042'])).code).toBe(0);
    expect(refunds.splice(0)).toEqual([
      {
        id: 're_0',
        orderId: 'ord_1042',
        amountCents: 1250,
        reason: 'requested by the customer',
        reference: 'refund-ord_1042',
        state: 'reversed',
      },
    ]);
    const { ticket, request, routes, state } = await stack().client.record('refund-ord_1042');
    expect(ticket.scopes).toEqual(['capability:refund', 'payments:read', 'payments:write']);
    expect([request.actionType, routes.map(({ actionType }) => actionType)]).toEqual([
      'capability',
      ['http'],
    ]);
    expect(state.before[0].values).toEqual({ '$.body.refundableCents': 2000 });
  });

  test('called over MCP, refunds once through a lost answer and a reconnect, and has a verified undo', async () => {
    const input = { orderId: 'ord_7', amountCents: 700 };
    refunds.push({ id: 're_old', orderId: 'ord_7', state: 'succeeded', reference: 'by hand' });
    const before = await mcpSession(stack(), '--only-capabilities');
    onLostAnswer = () => before.client.close();
    await expect(before.call('capability_refund', input)).rejects.toThrow(/closed/i);
    const after = await mcpSession(stack(), '--only-capabilities');
    const { operationId, ...observation } = await after.call('capability_refund', input);
    expect(observation).toMatchObject({
      status: 'verified',
      effectBasis: 'observed',
      duplicate: true,
      recovery: { resolution: { by: 'lookup' } },
    });
    expect((await stack().json(['compensate', operationId])).status).toBe('verified');
    expect((await after.call('operation', { operationId })).undoneBy).toBe(`${operationId}.undo`);
    expect(refunds.splice(0).map(({ state }) => state)).toEqual(['succeeded', 'reversed']);
  });

  test('takes its input as data, also where that looks like a placeholder', async () => {
    const reason = '{{operationId}} "{{$.body.id}}';
    expect((await stack().execute(call({ orderId: 'ord_2', amountCents: 5, reason }))).status).toBe(
      'verified',
    );
    expect(refunds.splice(0)).toMatchObject([{ reason, amountCents: 5 }]);
  });

  test.each([
    [{ orderId: 'ord_1', amountCents: 50_001 }, {}, /input.amountCents: must be <= 50000/],
    [{ orderId: '../admin', amountCents: 5 }, {}, /input.orderId: must match/],
    [{ orderId: 'ord_1' }, {}, /input.amountCents: is required/],
    [{ orderId: 'ord_1', amountCents: 5, to: 'me' }, {}, /input.to: is an unknown key/],
    [{ orderId: 'ord_1', amountCents: 5 }, { recovery: {} }, /recovery: is for the operator to set/],
    [{}, { actionPayload: { name: 'constructor' } }, /no capability "constructor" \(there are: refund\)/],
  ])('refuses %j with %j', async (input, more, message) => {
    await expect(stack().execute(call(input, more))).rejects.toThrow(message);
    expect(refunds).toEqual([]);
  });

  test("keeps the operator's checks, whatever the agent adds", async () => {
    const observation = await stack().execute(
      call({ orderId: 'ord_1', amountCents: 2001 }, { preconditions: [] }),
    );
    expect([observation.error.code, refunds]).toEqual(['precondition_failed', []]);
  });

  test('is listed with its schema', async () => {
    const [listed] = JSON.parse((await stack().cli(['capabilities'])).stdout);
    expect(listed).toMatchObject({
      name: 'refund',
      risk: 'medium',
      input: { type: 'object', required: ['orderId', 'amountCents'] },
    });
  });

  async function upWith(change) {
    // A copy by way of JSON, so that a change does not reach every use of a YAML anchor.
    const changed = JSON.parse(JSON.stringify(config()));
    change(changed.capabilities.refund, changed);
    stack().configure(changed);
    return stack().cli(['up']);
  }

  test.each([
    [
      (refund) => Object.assign(refund.input.properties.amountCents, { maximun: 5 }),
      /refund.input: is not a JSON Schema.*maximun/,
    ],
    [
      (refund) => Object.assign(refund.action.actionPayload, { url: 'https://{{input.host}}/' }),
      /refund.action.actionPayload.url: a {{placeholder}} cannot/,
    ],
    [
      (refund) => Object.assign(refund.recovery.lookup.probe.actionPayload, { method: 'POST' }),
      /capabilities.refund: recovery.lookup.probe: must not change/,
    ],
    [
      (_, { targets }) => Object.assign(targets, { odd: { url: 'x' } }),
      /targets.odd: needs one of origin, tcp, postgres, mysql, mcp, ssh/,
    ],
    [
      (refund) => Object.assign(refund.expectedEvidence[0].expect, { '$.body.id': '{{input.ordr}}' }),
      /refund.expectedEvidence\[0\].expect.*: {{input.ordr}} names no field of the input/,
    ],
    [
      (refund) => Object.assign(refund.input.properties, { reason: { type: 'string' } }),
      /refund.action.actionPayload.json.reason: {{input.reason}} names the optional field/,
    ],
    [(refund) => Object.assign(refund, { key: 'orderId' }), /refund.key: names no input/],
    [
      (refund) => Object.assign(refund, { key: '{{input.order}}' }),
      /refund.key: {{input.order}} names no field/,
    ],
    [
      (refund) => Object.assign(refund.action.actionPayload.json, { reference: undefined }),
      /refund.recovery.lookup.find.where.*: looks for {{operationId}}, which the action never sends/,
    ],
  ])('is checked by `writ up` (%#)', async (change, message) => {
    expect(await upWith(change)).toMatchObject({ code: 2, stderr: expect.stringMatching(message) });
  });

  test('of high risk needs an approval, and an older ticket does not cover it', async () => {
    await upWith(() => {});
    const earlier = await stack().ticketed(call({ orderId: 'ord_1', amountCents: 5 }));
    await upWith((refund) => Object.assign(refund, { risk: 'high' }));
    expect((await stack().execute(earlier)).error.code).toBe('ticket_mismatch');
    expect([(await stack().execute(call({ orderId: 'ord_1', amountCents: 5 }))).error.code, refunds]).toEqual(
      ['approval_required', []],
    );
  });
});

describeUnless(postgresObstacle(), 'the data example', () => {
  const db = useServer(startPostgres);
  // Debian's Python has matplotlib.
  const stack = useStack(() => ({
    config: configOf('data'),
    env: { PATH: `${dirname(process.execPath)}:/usr/bin:/bin:${process.env.PATH}` },
  }));

  test('exports a CSV whose row count is verified', async () => {
    await db.query(
      "CREATE TABLE orders AS SELECT n AS id, '=customer' || n AS customer, n * 1.10 AS total, date '2025-12-31' + (n > 5000)::int AS placed_on FROM generate_series(1, 6000) n",
    );
    await stack().cli(['secret', 'set', 'warehouse-url'], { input: `${db.url}\n` });
    const { status, result, evidence } = await stack().json(['submit', fileOf('data', 'request')]);
    expect([status, evidence[0].actual]).toEqual(['verified', { '$.rows[0].count': '5000' }]);
    const lines = (await stack().cli(['artifact', 'get', result.uri])).stdout.trimEnd().split('\n');
    expect([lines.length, ...lines.slice(0, 2)]).toEqual([5001, 'id,customer,total', "1,'=customer1,1.10"]);
  });

  test('goes on to a plot, in two cells that share a variable', async () => {
    const { folder, env } = stack();
    symlinkSync(join(ROOT, 'dist/cli/main.js'), join(folder, 'writ'));
    const printed = await mustRun(['sh', join(ROOT, 'examples/plot/run.sh')], {
      cwd: folder,
      env: { ...env, PATH: `${folder}:${env.PATH}` },
    });
    expect(printed).toBe('Months: 2\nBest: 2025-12\n');
    const picture = readFileSync(join(folder, 'sales.png'));
    expect([String(picture.subarray(1, 4)), picture.readUInt32BE(16) > 300]).toEqual(['PNG', true]);
  });
});

describeUnless(sshdObstacle(), 'the ops example', () => {
  const sshd = useServer(startSshd);
  const health = (_, response) =>
    response.writeHead(existsSync(join(sshd.home, 'healthy')) ? 200 : 503).end();
  const web = useServer(() => startSite({ tls, routes: { '/health': health } }));
  const stack = useStack(() => ({
    config: configOf('ops', {
      'web-1': { connectTo: `127.0.0.1:${sshd.port}`, hostKey: sshd.keys.host.open },
      web: { connectTo: web.address, ca: tls.caFile },
    }),
  }));

  test('restarts a service, and is verified only once it is healthy', async () => {
    // It stands in for systemd: the service is active at once, and healthy a second later.
    const systemctl =
      '#!/bin/sh\n[ "$2" = restart ] || exec test -e restarts\necho >> restarts\n(sleep 1; touch healthy) >/dev/null 2>&1 &\n';
    writeFileSync(join(sshd.home, 'systemctl'), systemctl, { mode: 0o755 });
    await stack().cli(['secret', 'set', 'deploy-key'], { input: sshd.keys.deploy.secret });
    expect(await stack().json(['submit', fileOf('ops', 'request')])).toMatchObject({
      code: 0,
      status: 'verified',
    });
    expect([
      readFileSync(join(sshd.home, 'restarts'), 'utf8'),
      existsSync(join(sshd.home, 'healthy')),
    ]).toEqual(['\n', true]);
  });
});
