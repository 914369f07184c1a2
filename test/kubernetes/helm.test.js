import { text } from 'node:stream/consumers';
import { setTimeout as sleep } from 'node:timers/promises';
import pLimit from 'p-limit';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { WritClient } from '../../dist/client/client.js';
import { clusterObstacle as servicesObstacle } from '../support/cluster.js';
import { background, change, handleOn } from '../support/environments.js';
import { builderObstacle } from '../support/images/builder.js';
import { clusterObstacle } from '../support/kubernetes/cluster.js';
import { NEXT_TAG, Release } from '../support/kubernetes/release.js';
import { allowing } from '../support/network/world.js';
import { NEXT_FORMAT } from '../support/next-release.js';
import { eventually } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { lookupAt, order, startShop } from '../support/targets/shop.js';

const MINUTE_MS = 60_000;
const OPERATIONS = 200;
const AT_ONCE = 8;
const TRICKLE_MS = 2000;
/** Each command starts a pod, so only one operation in this many is a command. */
const COMMAND_EVERY = 4;

const shop = useServer(startShop);

describeUnless(clusterObstacle() ?? servicesObstacle() ?? builderObstacle(), 'the installed chart', () => {
  let release;
  beforeAll(async () => {
    release = await Release.install(async (release) => {
      // The shop takes no idempotency key, so a second send would be a second order.
      const connectTo = await release.expose(Number(shop.address.split(':')[1]));
      return { targets: { settled: { ...shop.targets.settled, connectTo } }, sweep: { every: '20s' } };
    });
  }, 30 * MINUTE_MS);
  afterAll(() => release?.stop());

  test(
    'passes doctor from outside, from a test pod, and in the pod of each role',
    async () => {
      expect(await release.cli(['doctor'])).toMatchObject({
        code: 0,
        stdout: expect.stringMatching(/writ-host-0: kubernetes.*writ-host-1: kubernetes/s),
      });
      expect(await release.helm('test', 'writ', '--logs')).toContain('✓ hosts');
      const reports = [];
      for (const pod of ['writ-host-0', 'deployment/writ-control', 'deployment/writ-gateway'])
        reports.push(await release.kubectl('exec', pod, '--', 'writ', 'doctor'));
      for (const report of reports) expect(report).toMatch(/✓ ledger.*✓ artifacts.*✓ temporal/s);
      expect(reports.map((report) => report.includes('✓ kubernetes'))).toEqual([true, false, false]);
      expect((await release.cli(['key', 'rotate', '--audit'])).stderr).toContain('--rotate-audit');
    },
    10 * MINUTE_MS,
  );

  test(
    'runs the demo',
    async () => {
      const { code, stdout, stderr } = await release.cli(['demo']);
      expect([code, stdout], stderr).toEqual([
        0,
        expect.stringContaining('+  return sum - (sum * percent) / 100'),
      ]);
    },
    10 * MINUTE_MS,
  );

  const unanswered = new Set();
  let answersAllowed;

  /** An order that takes a while, placed by an HTTP action or by a command that also saves its receipt. */
  function slowOrder(index) {
    const id = newId();
    const recovery = { lookup: lookupAt('settled') };
    shop.of(id).plan.push(async ({ apply, response }) => {
      const made = apply();
      unanswered.add(id);
      await sleep(1500);
      await answersAllowed;
      unanswered.delete(id);
      response.writeHead(201).end(JSON.stringify(made));
    });
    if (index % COMMAND_EVERY > 0) return order('settled', id, { recovery });
    const command = `echo ${id} >>receipt; curl -sf -d '{"ref":"${id}"}' http://settled.test/orders`;
    return allowing(['settled'], command, { operationId: id, recovery, artifacts: ['receipt'] });
  }

  /** Sends the request as a caller would, again after an outage, until the outcome is known. */
  async function outcomeOf(client, request) {
    await client.submit(request);
    return eventually(
      `operation ${request.operationId}`,
      async () => {
        const observation = await client.get(request.operationId, '5s');
        return !['running', 'unknown'].includes(observation.status) && observation;
      },
      15 * MINUTE_MS,
    );
  }

  test(
    'repeats and loses nothing while workers are killed and the release is upgraded twice',
    async () => {
      const { cluster } = release;
      const client = new WritClient({ ...release.status, patienceMs: 10 * MINUTE_MS });
      const hostIds = async () => (await client.admin.listHosts()).map(({ id }) => id);
      const download = async ({ uri }) => text((await client.download(uri)).content);
      const hostsBefore = await hostIds();
      await client.setSecret('kept', 'a value that was stored before');
      const environment = handleOn(
        release,
        (await release.execute(change(undefined, 'create'))).result.environmentId,
      );
      await environment.execute(background('echo started >>log; sleep 100000'));

      const requests = Array.from({ length: OPERATIONS }, (_, index) => slowOrder(index));
      async function killWorkers() {
        const [host, pod] = [(await client.admin.listHosts())[0], await release.get('pod', 'writ-host-0')];
        const [control] = (await release.get('pods', '-l', 'app.kubernetes.io/component=control')).items;
        let answer;
        answersAllowed = new Promise((resolve) => {
          answer = resolve;
        });
        const hasWriteInFlight = async () => {
          for (const id of unanswered) if ((await client.record(id)).placement.host === host.id) return true;
        };
        await eventually('a write in flight on the host', hasWriteInFlight, 5 * MINUTE_MS);
        // A deletion alone would let the host drain.
        await cluster.killContainer(pod.status.containerStatuses[0].containerID);
        answer();
        await release.kubectl('delete', 'pod', 'writ-host-0', control.metadata.name, '--grace-period=1');
        await release.kubectl('rollout', 'status', 'statefulset/writ-host', '--timeout=10m');
      }
      const disruptions = [
        killWorkers,
        () => release.upgrade('config.host.slots=100'),
        () => release.upgrade(`image.tag=${NEXT_TAG}`),
      ];

      // Operations trickle in for as long as a disruption lasts. The last batch runs after them all.
      const outcomes = [];
      const size = OPERATIONS / (disruptions.length + 1);
      for (const disrupt of [...disruptions, async () => {}]) {
        const limit = pLimit(AT_ONCE);
        const disrupted = disrupt();
        const batch = requests.slice(outcomes.length, outcomes.length + size).map(async (request, index) => {
          await Promise.race([disrupted, sleep(index * TRICKLE_MS)]);
          return limit(() => outcomeOf(client, request));
        });
        const [ended] = await Promise.all([Promise.all(batch), disrupted]);
        outcomes.push(...ended);
      }

      const ordersOf = ({ operationId }) => shop.of(operationId).orders.length;
      expect(outcomes.filter((one) => ordersOf(one) > 1)).toEqual([]);
      // A command whose proxy died with its worker fails without an order. All else must succeed.
      const [succeeded, failed] = [true, false].map((is) =>
        outcomes.filter(({ status }) => (status === 'completed') === is),
      );
      expect(succeeded.filter((one) => ordersOf(one) !== 1)).toEqual([]);
      expect(failed.filter((one) => outcomes.indexOf(one) % COMMAND_EVERY > 0)).toEqual([]);
      expect(failed.length).toBeLessThanOrEqual(AT_ONCE);

      // What was saved at any stage is still there, and each command ran once.
      for (const [index, outcome] of outcomes.entries()) {
        const { operationId, status, effect, artifacts } = outcome;
        expect(await client.submit(requests[index])).toMatchObject({ status, effect });
        if (index % COMMAND_EVERY === 0) expect(await download(artifacts[0])).toBe(`${operationId}\n`);
      }
      expect(outcomes.filter((one) => ordersOf(one) > 1)).toEqual([]);
      expect(await environment.sh('cat log; ps | grep -c "[s]leep 100000"')).toMatch(/^started\n[1-9]/);
      expect(await client.listSecrets()).toMatchObject([{ name: 'kept' }]);
      expect((await release.cli(['audit', 'verify'])).code).toBe(0);
      expect(await hostIds()).toEqual(hostsBefore);
      expect(await release.postgres.query('SELECT name FROM kysely_migration')).toContainEqual({
        name: NEXT_FORMAT,
      });

      await environment.change('destroy', {}, { discard: true });
      const sandboxes = () => cluster.get('pods', '-n', 'writ-sandboxes', '-l', 'writ.dev/role=sandbox');
      await eventually(
        'every sandbox to go',
        async () => (await sandboxes()).items.length === 0,
        3 * MINUTE_MS,
      );
    },
    60 * MINUTE_MS,
  );
});
