import { rmSync, symlinkSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { Cluster, clusterObstacle } from '../support/cluster.js';
import { NEXT_FORMAT, writeNextRelease } from '../support/next-release.js';
import { eventually, ROOT, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { order, startShop } from '../support/targets/shop.js';

const shop = useServer(startShop);

const releases = temporaryFolder('releases');
symlinkSync(join(ROOT, 'node_modules'), join(releases, 'node_modules'));
afterAll(() => rmSync(releases, { recursive: true }));

function nextRelease(name, changes) {
  writeNextRelease(join(releases, name), changes);
  return { main: join(releases, name, 'dist/cli/main.js') };
}

describeUnless(clusterObstacle(), 'processes that are replaced one by one', () => {
  let cluster;
  beforeAll(async () => {
    cluster = await Cluster.start({
      config: { targets: shop.targets, host: { drainFor: '2m' } },
      hosts: ['a'],
    });
  });
  afterAll(() => cluster?.stop());

  const logs = (name, text) =>
    eventually(`${name} to log "${text}"`, () => cluster.nodes[name].log().includes(text), 90_000);
  const formats = async () =>
    (await cluster.postgres.query('SELECT name FROM kysely_migration', [], cluster.ledgerUrl)).map(
      ({ name }) => name,
    );

  /** Begins an order that the shop has made, and answers only when told to. */
  async function beginSlowOrder() {
    const id = newId();
    const answer = new Promise((arrived) =>
      shop
        .of(id)
        .plan.push(({ apply, response }) => apply() && arrived(() => response.writeHead(201).end('{}'))),
    );
    await cluster.client.submit(order('bare', id));
    return { id, answer: await answer };
  }

  test('a host that is told to stop finishes its work, takes no more, and takes work again after a restart', async () => {
    const { id, answer } = await beginSlowOrder();
    const stopped = cluster.nodes.a.end();
    await expect.poll(() => cluster.host('a')).toMatchObject({ state: 'up', isDraining: true });
    const late = await cluster.client.submit(shell('echo late'));
    answer();
    await stopped;
    expect(await cluster.client.get(id)).toMatchObject({ status: 'completed', effect: 'applied' });
    expect((await cluster.client.get(late.operationId)).progress).toContain('queue');
    const doctor = await cluster.cli(['doctor']);
    expect([doctor.code, doctor.stdout]).toEqual([
      1,
      expect.stringMatching(/✓ gateway.*✗ hosts.*a is away/s),
    ]);
    await cluster.nodes.a.begin();
    expect(await cluster.cli(['doctor'])).toMatchObject({
      code: 0,
      stdout: expect.stringContaining('a: bubblewrap'),
    });
    expect((await cluster.client.wait(late.operationId)).result.stdout.text).toBe('late\n');
  });

  test('a workflow that an old control worker begins after the new one has started still ends', async () => {
    const next = await cluster.add('next', 'control', nextRelease('workflows', { workflows: true }));
    const checks = "SELECT 1 FROM settings WHERE name LIKE 'workflows of %'";
    await expect.poll(() => cluster.postgres.query(checks, [], cluster.ledgerUrl)).toHaveLength(2);
    // While the new worker is frozen, only the old one can begin the workflow.
    process.kill(next.pid, 'SIGSTOP');
    const { id, answer } = await beginSlowOrder().finally(() => process.kill(next.pid, 'SIGCONT'));
    await cluster.nodes.control.end();
    answer();
    await logs('next', 'Reset a workflow');
    expect(await cluster.client.wait(id)).toMatchObject({ status: 'completed', effect: 'applied' });
    expect(shop.of(id).sends).toHaveLength(1);
    await next.end();
    await cluster.nodes.control.begin();
  });

  test('the ledger is migrated only when the older processes have finished their work and stopped', async () => {
    const { id, answer } = await beginSlowOrder();
    const release = nextRelease('format', { migration: true });
    await cluster.add('frozen', 'control');
    const { gateway, control, a, frozen, next } = cluster.nodes;
    process.kill(frozen.pid, 'SIGSTOP');
    const started = next.begin(release);
    await logs('a', 'Draining');
    expect(await formats()).not.toContain(NEXT_FORMAT);
    expect((await cluster.client.get(id)).status).toBe('running');
    answer();
    await started;
    expect(await formats()).toContain(NEXT_FORMAT);
    for (const node of [gateway, control, a]) expect(node.log()).toContain('Upgrade this process too');

    process.kill(frozen.pid, 'SIGCONT');
    await logs('frozen', 'Upgrade this process too');
    await expect(control.begin()).rejects.toThrow('Upgrade this process too');

    await Promise.all([gateway.begin(release), a.begin(release)]);
    expect(await cluster.client.get(id)).toMatchObject({ status: 'completed', effect: 'applied' });
    expect(shop.of(id).sends).toHaveLength(1);
    expect((await cluster.execute(shell('echo next'))).result.stdout.text).toBe('next\n');
  });
});
