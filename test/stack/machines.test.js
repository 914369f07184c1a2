import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { text } from 'node:stream/consumers';
import { afterAll, afterEach, beforeAll, expect, test } from 'vitest';
import { tunnelsOf } from '../../dist/cli/tunnel.js';
import { startHolds } from '../crash/support/holds.js';
import { Cluster, clusterObstacle } from '../support/cluster.js';
import { background, change, handleOn, isOpen, useEnvironments } from '../support/environments.js';
import { allowing } from '../support/network/world.js';
import { eventually, ROOT, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { shell, succeeds, workspace } from '../support/stack.js';
import { bundled, writeFiles } from '../support/targets/bundles.js';
import { newId, useServer } from '../support/targets/index.js';
import { isPaidAt, lookupAt, mishaps, order, startShop } from '../support/targets/shop.js';
import { mcpAction } from '../support/targets/tracker.js';
import { useTemporal } from '../support/temporal.js';

const shop = useServer(startShop);
const holds = useServer(startHolds);

const from = temporaryFolder('journal');
writeFiles(from, { 'server.mjs': await bundled(join(ROOT, 'test/support/targets/journal-server.js')) });
afterAll(() => rmSync(from, { recursive: true }));

const byCurl = (id, then = 'true') =>
  allowing(['bare'], `curl -sf -d '{"ref":"${id}"}' http://bare.test/orders && ${then}`, { operationId: id });

describeUnless(clusterObstacle(), 'a gateway, a control worker and two hosts, on PostgreSQL and S3', () => {
  let cluster;
  beforeAll(async () => {
    const targets = { ...shop.targets, journal: { mcp: { argv: ['node', 'server.mjs'], from } } };
    const config = { targets, host: { slots: 6, lostAfter: '20s' }, sweep: { every: '5s' } };
    cluster = await Cluster.start({ config, env: holds.env, hosts: ['a', 'b'] });
  });
  afterAll(() => cluster?.stop());
  const temporal = useTemporal(() => cluster);
  const create = useEnvironments(() => cluster);
  afterEach(async () => {
    holds.letGo();
    for (const { id } of await cluster.client.admin.listHosts())
      await cluster.client.admin.changeHost(id, 'resume');
  });

  /** Until the test ends, new work goes to these hosts alone. */
  async function only(...names) {
    for (const { id, name } of await cluster.client.admin.listHosts())
      await cluster.client.admin.changeHost(id, names.includes(name) ? 'resume' : 'drain');
  }
  const reaches = (name, state) =>
    eventually(`${name} to be ${state}`, async () => (await cluster.host(name)).state === state);

  async function holdAt(point, request) {
    holds.holdAt(point, request.operationId);
    await cluster.client.submit(request);
    await eventually(point, () => holds.isHeld(point, request.operationId));
    return request.operationId;
  }

  test('a command is run, saved, verified and signed for', async () => {
    const { operationId, status, artifacts } = await cluster.execute(
      shell('tr a-z A-Z < in > out', {
        ...workspace({ in: 'loud' }),
        artifacts: ['out'],
        expectedEvidence: [succeeds('grep LOUD out')],
      }),
    );
    expect([status, String(await cluster.bytesOf(artifacts[0].uri))]).toEqual(['verified', 'LOUD']);
    await cluster.cli(['receipt', 'get', operationId, '--out', 'proof']);
    expect(await cluster.json(['receipt', 'verify', 'proof'])).toMatchObject({
      code: 0,
      checked: ['file/out'],
    });
    expect(await cluster.json(['audit', 'verify'])).toMatchObject({ code: 0, verified: true });
    expect(await cluster.cli(['run', '--', 'echo streamed; exit 7'])).toMatchObject({
      code: 7,
      stdout: 'streamed\n',
    });
  });

  test('work goes to the host with more room, and what no host can give is refused', async () => {
    const ids = [await cluster.begin('echo go; sleep 60'), await cluster.begin('echo go; sleep 60')];
    expect((await Promise.all(ids.map((id) => cluster.hostOf(id)))).sort()).toEqual(['a', 'b']);
    for (const id of ids) expect((await cluster.client.cancel(id)).status).toBe('cancelled');
    expect(await cluster.execute(shell('true', { environment: { isolation: 'vm' } }))).toMatchObject({
      status: 'rejected',
      error: {
        code: 'isolation_unavailable',
        message: expect.stringMatching(/a, bubblewrap.*\n.*b, bubblewrap/),
      },
    });
  });

  test('an environment stays on its host, is reached through the gateway, and moves by a pause', async () => {
    await only('a');
    const env = await create();
    await env.sh('echo kept > note');
    await only('b');
    const server = await env.execute({
      ...background('python3 -m http.server 8000'),
      expectedEvidence: [{ ...isOpen(8000), withinMs: 20_000 }],
    });
    expect([server.status, await cluster.hostOf(server.operationId)]).toEqual(['verified', 'a']);
    const socket = await (await tunnelsOf(cluster.client, change(env.id, 'forward', {}, { port: 8000 })))();
    socket.write('GET /note HTTP/1.0\r\n\r\n');
    expect(await text(socket)).toMatch(/200 OK.*kept\n$/s);

    await env.change('pause');
    const resumed = await env.change('resume');
    expect([await cluster.hostOf(resumed.operationId), await env.sh('cat note')]).toEqual(['b', 'kept\n']);
  });

  test("calls to a stdio target all go to its server's host, and the server moves by a pause", async () => {
    const add = () => cluster.execute(mcpAction('journal', 'add', { text: 'entry' }));
    const calls = await Promise.all([add(), add(), add(), add()]);
    expect(calls.map(({ status }) => status)).toEqual(Array(4).fill('completed'));
    const other = (await cluster.hostOf(calls[0].operationId)) === 'a' ? 'b' : 'a';
    await only(other);
    await cluster.execute(change('mcp.journal', 'pause'));
    const { operationId, result } = await cluster.execute(mcpAction('journal', 'count', { text: 'entry' }));
    expect([await cluster.hostOf(operationId), result.structuredContent.count]).toEqual([other, 4]);
  });

  test('a drain waits for running work, and the host then restarts without a loss', async () => {
    await only('a');
    const id = await cluster.begin('echo go; sleep 3; echo done');
    expect((await cluster.cli(['host', 'drain', 'a'])).code).toBe(0);
    expect(await cluster.client.get(id)).toMatchObject({
      status: 'completed',
      result: { stdout: { text: 'go\ndone\n' } },
    });
    await cluster.nodes.a.end();
    const waiting = await cluster.client.submit(shell('echo late'));
    await cluster.nodes.a.begin();
    expect([
      (await cluster.host('a')).isDraining,
      (await cluster.client.get(waiting.operationId)).progress,
    ]).toEqual([true, expect.stringContaining('queue')]);
    await cluster.cli(['host', 'resume', 'a']);
    expect((await cluster.client.wait(waiting.operationId)).result.stdout.text).toBe('late\n');
  });

  test('work outlives the gateway, the control worker and the ledger, each killed in turn', async () => {
    const id = newId();
    await cluster.client.submit(byCurl(id, 'sleep 5'));
    await eventually('the order', () => shop.of(id).orders.length);
    for (const node of [cluster.nodes.gateway, cluster.nodes.control]) {
      await node.end('SIGKILL');
      await node.begin();
    }
    await cluster.postgres.crash();
    await cluster.postgres.start();
    expect([(await cluster.final(id)).status, shop.of(id).sends.length]).toEqual(['completed', 1]);
    expect((await cluster.execute(shell('true'))).status).toBe('completed');
  });

  test("a host that is away has its started step retried, without waiting for the step's heartbeat to time out", async () => {
    await only('a');
    const id = await cluster.begin('echo go; sleep 300');
    const { workflowId } = (await cluster.client.record(id)).placement;
    const { workflowService } = temporal.client();
    const execution = { namespace: cluster.temporal.settings.namespace, execution: { workflowId } };
    process.kill(cluster.nodes.a.pid, 'SIGSTOP');
    const failure = await eventually(
      'the retry',
      async () =>
        (await workflowService.describeWorkflowExecution(execution)).pendingActivities[0]?.lastFailure,
    ).finally(() => process.kill(cluster.nodes.a.pid, 'SIGCONT'));
    expect(failure.applicationFailureInfo?.type).toBe('host_unreachable');
    await reaches('a', 'up');
    expect((await cluster.client.cancel(id, '60s')).status).toBe('cancelled');
  });

  test('a host that was only frozen does not run what another has taken over', async () => {
    await only('a');
    const id = await holdAt('execute.after-claim', order('bare', newId()));
    await only('a', 'b');
    process.kill(cluster.nodes.a.pid, 'SIGSTOP');
    const observation = await cluster.final(id).finally(() => process.kill(cluster.nodes.a.pid, 'SIGCONT'));
    holds.letGo();
    await reaches('a', 'up');
    await only('a');
    expect((await cluster.execute(order('bare', newId()))).status).toBe('completed');
    expect([observation.status, await cluster.hostOf(id), shop.of(id).sends.length]).toEqual([
      'completed',
      'b',
      1,
    ]);
  });

  test('a host is killed for good under load: work goes on, none runs twice, and each ends truthfully', async () => {
    const doomed = await cluster.add('doomed', 'host', { asMachine: true, config: { host: { slots: 13 } } });
    await only('doomed');
    const env = await create();
    await env.sh('echo saved > note');
    await env.change('snapshot');
    await env.sh('echo unsaved > note');
    const recovery = (name) => ({ recovery: { lookup: lookupAt(name) }, expectedEvidence: [isPaidAt(name)] });
    const unsent = await holdAt('execute.after-claim', order('bare', newId()));
    const armed = await holdAt('execute.after-arm', order('settled', newId(), recovery('settled')));
    const unsaved = await holdAt('execute.after-record', order('bare', newId()));
    const [keyed, looked, blind, command] = [newId(), newId(), newId(), newId()];
    for (const id of [keyed, looked, blind]) shop.of(id).plan.push(mishaps.hang);
    for (const request of [
      order('keyed', keyed),
      order('bare', looked, recovery('bare')),
      order('bare', blind),
      byCurl(command, 'sleep 100'),
    ]) {
      await cluster.client.submit(request);
      await eventually('the order', () => shop.of(request.operationId).orders.length);
    }

    await only('doomed', 'b');
    const load = [];
    let isLoading = true;
    const senders = [order.bind(null, 'bare'), order.bind(null, 'keyed'), byCurl].map(async (make) => {
      while (isLoading && load.length < 600) {
        load.push(newId());
        const { operationId } = await cluster.client.submit(make(load.at(-1)));
        await cluster.client.get(operationId, '2s');
      }
    });
    await eventually('some load', () => load.length > 12);
    await doomed.end('SIGKILL');
    await reaches('doomed', 'away');
    const afterwards = await cluster.execute(shell('echo alive'));
    expect([afterwards.status, await cluster.hostOf(afterwards.operationId)]).toEqual(['completed', 'b']);
    isLoading = false;
    await Promise.all(senders);
    await reaches('doomed', 'lost');

    expect((await cluster.final(unsent)).status).toBe('completed');
    expect((await cluster.final(looked)).status).toBe('verified');
    expect(await cluster.final(unsaved)).toMatchObject({
      status: 'failed',
      effect: 'applied',
      error: { code: 'sandbox_lost', message: expect.stringContaining('its output was gone') },
      result: { status: 201 },
    });
    for (const id of [blind, command, armed, keyed])
      expect(await cluster.client.reconcile(id, '30s')).toMatchObject({
        status: 'unknown',
        effect: 'unknown',
      });
    // Its silence does not prove that it has stopped sending. The operator's word does.
    expect(shop.of(armed).sends).toEqual([]);
    expect((await cluster.cli(['host', 'forget', 'doomed'])).code).toBe(0);
    expect((await cluster.final(armed)).status).toBe('verified');
    expect((await cluster.final(keyed)).status).toBe('completed');

    for (const id of [unsent, armed, unsaved, keyed, looked, blind, command])
      expect(shop.of(id).orders, id).toHaveLength(1);
    const truthfulEnds = [
      { status: 'completed', effect: 'applied', orders: 1 },
      { status: 'failed', effect: 'applied', code: 'sandbox_lost', orders: 1 },
      ...[0, 1].map((orders) => ({ status: 'unknown', effect: 'unknown', code: expect.any(String), orders })),
    ];
    for (const id of load) {
      const { status, effect, error } = await cluster.client.wait(id);
      const end = { status, effect, code: error?.code, orders: shop.of(id).orders.length };
      expect(truthfulEnds).toContainEqual(end);
    }
    expect(await env.view()).toMatchObject({ state: 'destroyed', endedFor: 'lost' });
    await env.change('resume');
    expect(await handleOn(cluster, env.id).sh('cat note')).toBe('saved\n');

    // Should the machine come back after all, it clears up and repeats nothing.
    holds.letGo();
    await doomed.begin();
    for (const { operationId } of await cluster.client.list({ status: 'unknown' }))
      await cluster.client.resolve(operationId, {
        effect: shop.of(operationId).orders.length ? 'applied' : 'none',
        reason: 'seen at the shop',
      });
    await cluster.client.sweep();
    await eventually('its sandboxes to go', () => doomed.sandboxes().length === 0);
    for (const id of [unsent, armed, unsaved, looked, blind, command])
      expect(shop.of(id).sends, id).toHaveLength(1);
    expect(await cluster.json(['audit', 'verify'])).toMatchObject({ code: 0 });
  }, 300_000);

  test("every line that a role logs is JSON, even the S3 client's warning about Node 20", () => {
    const lines = Object.values(cluster.nodes).flatMap((node) => node.log().trim().split('\n'));
    expect(lines.filter((line) => !line.startsWith('{')).slice(0, 3)).toEqual([]);
  });

  test('a host that answers cannot be forgotten', async () => {
    await expect(cluster.client.admin.changeHost('a', 'forget')).rejects.toMatchObject({
      code: 'host_in_use',
    });
  });

  test('a worker with a key of its own is refused', async () => {
    const config = { secrets: { keyFile: join(cluster.folder, 'another-key.json') } };
    await expect(cluster.add('stranger', 'host', { config })).rejects.toThrow(
      /is not this installation's secrets.keyFile/,
    );
    expect(await cluster.host('stranger')).toBeUndefined();
  });

  test('a purge reaches PostgreSQL, S3, Temporal and every host', async () => {
    const acme = cluster.clientWith(cluster.status.token, 'acme');
    const { artifacts } = await acme.submit(shell('echo private > f', { artifacts: ['f'] }), '60s');
    expect(await cluster.s3.keys()).toContainEqual(expect.stringContaining(artifacts[0].sha256));
    const list = JSON.parse(atob((await acme.admin.purge()).payload));
    expect(list).toMatchObject({ rows: { operations: 1 }, workflowHistories: 1, hostsPending: [] });
    expect((await cluster.s3.keys()).filter((key) => key.includes('/acme/'))).toEqual([]);
    expect(await acme.list()).toEqual([]);
  }, 300_000);

  test('a restored ledger, once fenced, sends nothing that it had in flight', async () => {
    const id = await holdAt('execute.after-claim', order('keyed', newId()));
    const fence = () => cluster.nodes.gateway.cli(['restore', '--ledger-only']);
    expect((await fence()).stderr).toContain('Stop every worker');
    const workers = [cluster.nodes.a, cluster.nodes.control];
    for (const [name, node] of Object.entries(cluster.nodes))
      if (name !== 'gateway') await node.end('SIGKILL');
    holds.letGo();
    expect(await eventually('the fence', async () => (await fence()).stdout)).toContain(`now unknown: ${id}`);
    await Promise.all(workers.map((node) => node.begin()));
    await eventually(
      'a look',
      async () => (await cluster.client.get(id)).recovery?.whyNotResent?.includes('backup'),
      120_000,
    );
    expect(shop.of(id).sends).toEqual([]);
    await cluster.client.resolve(id, { effect: 'none', reason: 'not at the shop' });
  }, 300_000);
});
