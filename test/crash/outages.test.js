import { execFileSync } from 'node:child_process';
import { mkdirSync, readdirSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { hostQueue } from '../../dist/shared/temporal-names.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { openLedger } from '../../dist/stores/ledger/ledger.js';
import { Cluster, clusterObstacle } from '../support/cluster.js';
import { background, useEnvironments } from '../support/environments.js';
import { reservePort } from '../support/ports.js';
import { eventually, processesWith, temporaryFolder, uniqueSeconds } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { SmallDisk, smallDiskObstacle } from '../support/small-disk.js';
import { Stack, shell } from '../support/stack.js';
import { newId, useServer } from '../support/targets/index.js';
import { startShop } from '../support/targets/shop.js';
import { lockSqlite } from './support/disturbances.js';
import { readinessOf, workerLogOf } from './support/observe.js';

const shop = useServer(startShop);
const network = { mode: 'allowlist', allow: ['bare'] };
const READY = { status: 200, ledger: true, artifacts: true, temporal: true, host: true };

/** The names of the parts that `writ doctor` fails. */
async function failedByDoctor(stack) {
  const { code, stdout } = await stack.cli(['doctor', '--json']);
  const failed = JSON.parse(stdout).filter(({ problems }) =>
    problems.some((one) => one.severity === 'blocker'),
  );
  expect(code).toBe(failed.length > 0 ? 1 : 0);
  return failed.map(({ name }) => name);
}

/** A command that prints and calls the shop until it is stopped. */
function newCaller() {
  const [ref, mark] = [newId(), uniqueSeconds(0)];
  return {
    command: `while :; do curl -s -m 5 http://bare.test/orders/by-ref/${ref}; sleep ${mark}; done`,
    processes: () => processesWith(mark),
    async callsAgain() {
      const before = shop.of(ref).lookups.length;
      await eventually('its next calls', () => shop.of(ref).lookups.length > before + 1);
    },
  };
}

describeUnless(clusterObstacle(), 'a gateway, a control worker and a host on PostgreSQL', () => {
  let cluster;
  beforeAll(async () => {
    cluster = await Cluster.start({ config: { targets: shop.targets }, hosts: ['a'] });
  });
  afterAll(() => cluster?.stop());
  const create = useEnvironments(() => cluster);

  async function startCaller(environment) {
    const [env, caller] = [await create({ network, ...environment }), newCaller()];
    const { operationId } = await env.execute(background(caller.command));
    await caller.callsAgain();
    return { ...caller, env, operationId };
  }

  test('after the ledger restarts, networks come back, and a cancel, a destroy and a TTL stop their processes', async () => {
    const [cancelled, destroyed] = await Promise.all([startCaller(), startCaller()]);
    const foreground = newCaller();
    const foregroundId = await cluster.begin(foreground.command, {
      environment: { network },
      timeoutMs: 170_000,
    });
    const waiting = cluster.client.wait(foregroundId);
    const expired = await startCaller({ ttlSeconds: 20 });

    await cluster.postgres.crash();
    try {
      expect(await readinessOf(cluster)).toMatchObject({ status: 503, ledger: false, artifacts: true });
      expect(await failedByDoctor(cluster.nodes.gateway)).toEqual(['ledger', 'gateway']);
      await eventually('the log', () => cluster.nodes.a.log().includes('Watching the ledger failed'));
    } finally {
      await cluster.postgres.start();
    }

    for (const caller of [cancelled, destroyed, foreground]) await caller.callsAgain();
    expect(await readinessOf(cluster)).toEqual(READY);
    expect(await cluster.json(['cancel', cancelled.operationId])).toMatchObject({
      code: 0,
      background: { running: false, stoppedFor: 'cancelled' },
    });
    expect(cancelled.processes()).toEqual([]);
    expect((await destroyed.env.change('destroy')).result.state).toBe('destroyed');
    expect(destroyed.processes()).toEqual([]);
    await cluster.client.cancel(foregroundId);
    expect((await waiting).status).toBe('cancelled');
    await expired.env.until('destroyed');
    expect(expired.processes()).toEqual([]);
  });

  test('a cancel that the host has not confirmed is no success, and holds', async () => {
    const caller = await startCaller();
    const path = `/v1/operations/${caller.operationId}/cancel`;
    await cluster.nodes.a.end('SIGKILL');
    try {
      const command = cluster.cli(['cancel', caller.operationId]);
      expect(await cluster.http('POST', `${path}?wait=0`)).toMatchObject({
        status: 202,
        body: { background: { running: true } },
      });
      expect(await cluster.http('POST', `${path}?wait=200ms`)).toMatchObject({
        status: 504,
        body: { code: 'stop_unconfirmed' },
      });
      await expect(cluster.client.cancel(caller.operationId, '200ms')).rejects.toMatchObject({
        code: 'stop_unconfirmed',
      });
      expect(await command).toMatchObject({ code: 125, stderr: expect.stringContaining('stop_unconfirmed') });
      expect(caller.processes()).not.toEqual([]);
    } finally {
      await cluster.nodes.a.begin();
    }
    await eventually('its end', () => caller.processes().length === 0);
  });

  test('doctor passes with these services, and fails each one that is not there', async () => {
    expect(await failedByDoctor(cluster.nodes.gateway)).toEqual([]);
    const astray = new Stack();
    onTestFinished(() => rmSync(astray.folder, { recursive: true }));
    astray.configure({
      ledger: { postgres: cluster.postgres.urlAt(cluster.postgres.address, 'writ', 'absent') },
      artifacts: { s3: { ...cluster.s3.settings, endpoint: `http://127.0.0.1:${await reservePort()}` } },
      temporal: { ...cluster.temporal.settings, namespace: 'absent' },
    });
    expect(await failedByDoctor(astray)).toEqual(['ledger', 'artifacts', 'temporal']);
  });
});

describe('an SQLite ledger', () => {
  const stack = useStack(() => ({
    config: { targets: shop.targets, sweep: { every: '365d', retention: '1s' } },
  }));
  const create = useEnvironments(stack);
  const ledgerFile = () => join(stack().home, 'ledger.db');

  test('that another process locks fails /readyz and doctor, and the same worker resumes', async () => {
    const caller = newCaller();
    const { operationId } = await (await create({ network })).execute(background(caller.command));
    const { worker } = (await stack().refresh()).pids;
    const unlock = lockSqlite(ledgerFile());
    const submitted = stack().execute(shell('echo through'));
    try {
      expect(await readinessOf(stack())).toEqual({ ...READY, status: 503, ledger: false });
      expect((await stack().http('GET', '/healthz')).status).toBe(200);
      expect((await stack().http('GET', `/v1/operations/${operationId}`)).status).toBe(200);
      expect(await failedByDoctor(stack())).toEqual(['ledger', 'stack']);
      await eventually('the log', () => workerLogOf(stack()).includes('Publishing live output failed'));
    } finally {
      unlock();
    }
    expect((await submitted).result.stdout.text).toBe('through\n');
    expect(await readinessOf(stack())).toEqual(READY);
    await caller.callsAgain();
    expect((await stack().cli(['cancel', operationId])).code).toBe(0);
    expect([caller.processes(), (await stack().refresh()).pids.worker]).toEqual([[], worker]);
  });

  /** Sweeps until retention has taken a new operation, and gives that sweep's report. */
  async function sweepPastRetention() {
    const { operationId } = await stack().execute(shell('true'));
    return eventually('retention', async () => {
      const report = await stack().json(['sweep']);
      return (await stack().client.record(operationId)).expiredAt && report;
    });
  }

  test('a provider or a stored file that fails holds up no other part of the sweep, and is logged', async () => {
    const providerFolder = join(stack().home, 'sandboxes/docker');
    mkdirSync(providerFolder, { recursive: true });
    writeFileSync(join(providerFolder, 'live'), '');
    onTestFinished(() => rmSync(providerFolder, { recursive: true }));
    const store = join(stack().home, 'artifacts');
    const stored = () => readdirSync(store, { recursive: true }).filter((path) => /[0-9a-f]{64}$/.test(path));
    const before = stored();
    for (const text of ['one', 'two', 'three'])
      await stack().client.upload(Readable.from([Buffer.from(text)]));
    const stuck = stored().find((path) => !before.includes(path));
    rmSync(join(store, stuck));
    mkdirSync(join(store, stuck));
    onTestFinished(() => rmSync(join(store, stuck), { recursive: true }));

    expect(await sweepPastRetention()).toMatchObject({
      code: 1,
      failures: [
        expect.stringMatching(/^Tidying docker on host .* failed/),
        expect.stringMatching(/^Removing the stored file/),
      ],
    });
    expect(stored()).toEqual([stuck]);
    expect(workerLogOf(stack())).toMatch(/Tidying docker on host .* failed/);
  });

  test('a host whose step fails holds up neither retention nor a purge', async () => {
    const ledger = await openLedger(openSqlite(ledgerFile()));
    const startedAt = new Date().toISOString();
    await ledger.hosts.register({
      id: 'broken',
      name: 'a',
      slots: 1,
      offers: [],
      isLowOnDisk: false,
      startedAt,
    });
    await ledger.close();
    const { address, namespace } = stack().status.temporal;
    Runtime.install({ logger: new DefaultLogger('ERROR') });
    const connection = await NativeConnection.connect({ address });
    onTestFinished(() => connection.close());
    const activities = { tidyHost: () => Promise.reject(new Error('Its disk is gone')) };
    const host = await Worker.create({ connection, namespace, taskQueue: hostQueue('broken'), activities });

    await host.runUntil(async () => {
      expect((await sweepPastRetention()).failures).toEqual(['Tidying host broken failed: Its disk is gone']);
      const acme = stack().clientWith(stack().status.token, 'acme');
      await acme.submit(shell('true'), '60s');
      expect((await stack().cli(['purge', '--tenant', 'acme', '--yes'])).code).toBe(0);
    });
    expect(workerLogOf(stack())).toContain('The sweep goes on without host broken');
  });
});

describeUnless(smallDiskObstacle, 'an artifact folder', () => {
  const folder = temporaryFolder('artifacts');
  let disk;
  beforeAll(() => {
    disk = SmallDisk.mount(folder, 4);
  });
  afterAll(() => {
    disk?.unmount();
    rmSync(folder, { recursive: true });
  });
  const stack = useStack(() => ({ config: { artifacts: { folder } } }));
  const remount = (mode) => execFileSync('mount', ['-o', `remount,${mode}`, folder]);

  test.each([
    ['read-only', () => remount('ro'), () => remount('rw')],
    ['full', () => disk.fill(), () => disk.free()],
  ])('that is %s fails /readyz and doctor until it is repaired', async (_, spoil, repair) => {
    spoil();
    try {
      expect(await readinessOf(stack())).toEqual({ ...READY, status: 503, artifacts: false });
      expect(await failedByDoctor(stack())).toEqual(['artifacts', 'stack']);
    } finally {
      repair();
    }
    expect(await readinessOf(stack())).toEqual(READY);
    expect(readdirSync(folder)).toEqual([]);
  });
});
