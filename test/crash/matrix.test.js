import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, describe, expect, test } from 'vitest';
import { faultPoints } from '../../dist/shared/faults.js';
import { reconciliationId } from '../../dist/shared/temporal-names.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { truncateWriteAheadLog } from '../../dist/stores/sqlite-copy.js';
import { eventually } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { smallDiskObstacle } from '../support/small-disk.js';
import { newId, useServer } from '../support/targets/index.js';
import { mariadbObstacle } from '../support/targets/mariadb.js';
import { postgresObstacle, startPostgres } from '../support/targets/postgres.js';
import { mishaps, order } from '../support/targets/shop.js';
import { useTemporal } from '../support/temporal.js';
import { freeze, lockSqlite, reset, terminate } from './support/disturbances.js';
import { startHolds } from './support/holds.js';
import { mysqlKinds, withMysql } from './support/mysql-workloads.js';
import { readinessOf, workerLogOf } from './support/observe.js';
import { kinds as commonKinds, startWorkloads, untruthsIn } from './support/workloads.js';

const kinds = [...commonKinds, ...mysqlKinds];
/** The kinds whose lost write nothing can settle. */
const UNPROVABLE = ['neither', 'mysql-bare'];

/** Room to hold every operation of the matrix at once. */
const quotas = { tenant: { running: 128 } };

/** Past the 4 s of an activity's heartbeat, and the 10 s of a workflow task. */
const FROZEN_MS = 12_000;
/** Long enough for each step to fail, and to be tried again. */
const DISK_FULL_MS = 6000;

/** Which operations come by a point. Those of `reconcile` need a send that loses its request or its answer. */
function cellsAt(point) {
  const losing = (some, losses = ['request', 'answer']) =>
    some.flatMap((kind) => losses.map((loss) => ({ kind, loss })));
  const resent = [...losing(['key']), ...losing(['lookup'], ['request'])];
  const special = {
    'prepare.after-create': [{ kind: 'shell' }],
    'reconcile.after-lookup': losing(['key', 'lookup', ...UNPROVABLE]),
    'reconcile.after-arm': resent,
    'reconcile.after-send': resent,
    'reconcile.before-record': losing(['key', 'lookup', 'sql', 'mysql']),
  };
  return special[point] ?? kinds.map((kind) => ({ kind }));
}

/** Where an outage may fail a command that has not started yet. */
const refusalPoints = {
  'another process locks the ledger': ['execute.after-arm'],
  'the ledger restarts': ['execute.after-arm'],
  'the disk fills': [
    'admit.after-record',
    'prepare.after-create',
    'execute.after-claim',
    'execute.after-arm',
  ],
};

describeUnless(postgresObstacle() ?? mariadbObstacle(), 'the crash matrix', () => {
  const world = useServer(() => startWorkloads().then(withMysql));
  const holds = useServer(startHolds);
  /** Lets the held operations run into an outage, and resolves once the worker has logged that they met it. */
  async function goOnDuringOutage(stack) {
    const before = workerLogOf(stack).length;
    holds.letGo();
    await eventually('an outcome that cannot be recorded', () =>
      workerLogOf(stack).includes('Recording an outcome failed', before),
    );
  }

  /** Strikes operations of every kind at every fault point, once with each disturbance. */
  function describeMatrix(stack, disturbances) {
    describe.each(Object.keys(disturbances))('when %s', (name) => {
      const mayRefuseAt = refusalPoints[name] ?? [];
      const cells = faultPoints.flatMap((point) =>
        cellsAt(point).map((cell) => ({ ...cell, point, id: newId() })),
      );

      // Every operation is held at its own point, so one blow strikes them all.
      beforeAll(async () => {
        const submitted = [];
        for (const { kind, loss, point, id } of cells) {
          holds.holdAt(point, id);
          if (loss) world.lose(kind, id, loss);
          // One that is held in admission has no answer yet, and its sender tries again like any caller.
          submitted.push(stack().client.submit(world.requestOf(kind, id)));
          if (point !== 'admit.after-record') await submitted.at(-1);
        }
        for (const { kind, point, id } of cells)
          await eventually(`${kind} at ${point}`, () => holds.isHeld(point, id));
        await disturbances[name](cells);
        holds.letGo();
        await Promise.all(submitted);
        for (const cell of cells) {
          const first = await stack().client.wait(cell.id);
          const isLeft = UNPROVABLE.includes(cell.kind) && first.status === 'unknown';
          cell.observation = isLeft
            ? await stack().client.reconcile(cell.id)
            : (await stack().released(cell.id)).observation;
        }
      }, 400_000);

      test.each(faultPoints)('at %s, nothing happens twice and nothing untrue is said', async (point) => {
        for (const { kind, loss, id, observation } of cells.filter((cell) => cell.point === point)) {
          const effects = await world.effectsOf(kind, id);
          const isInFlight =
            name === 'the worker is killed' && /^execute.after-(arm|send|answer)/.test(point);
          // A command that is yet to start may fail, with no effect: a full disk takes no sandbox, and the
          // proxy sends no write that the ledger cannot record.
          const isRefused = kind === 'shell' && mayRefuseAt.includes(point) && effects === 0;
          const status = UNPROVABLE.includes(kind) && (loss || isInFlight) ? 'unknown' : 'verified';
          expect(
            { kind, loss, status: observation.status, ...untruthsIn(observation, effects) },
            JSON.stringify(observation.error),
          ).toEqual({
            kind,
            loss,
            duplicates: 0,
            falseVerified: 0,
            wrongEffect: 0,
            status: isRefused ? 'failed' : status,
          });
        }
      });

      test('no sandbox is left', () => expect(stack().sandboxes()).toEqual([]));
    });
  }

  const stack = useStack(() => ({
    env: holds.env,
    config: {
      quotas,
      targets: {
        ...world.targets,
        brief: world.shop.target('brief', { idempotency: { header: 'Idempotency-Key', windowMs: 4000 } }),
      },
    },
  }));
  const temporal = useTemporal(stack);
  const worker = async () => (await stack().refresh()).pids.worker;

  async function eachWorkflow(cells, act) {
    const db = openSqlite(join(stack().home, 'ledger.db'));
    const ids = cells.map(({ id }) => id);
    const rows = await db
      .selectFrom('operations')
      .select(['key', 'workflowId', 'workflowIdPrefix'])
      .where('operationId', 'in', ids)
      .execute();
    await db.destroy();
    expect(rows).toHaveLength(cells.length);
    for (const row of rows)
      for (const id of [row.workflowId, reconciliationId(row)]) await act(temporal.client(), id);
  }

  const disturbances = {
    'the worker is killed': () => stack().crash('worker'),
    'Temporal is killed': () => stack().crash('temporal'),
    'the worker is frozen and thawed': async () => freeze(await worker(), FROZEN_MS, holds.letGo),
    'the workflows are reset': (cells) => eachWorkflow(cells, reset),
    async 'the workflows are terminated'(cells) {
      await eachWorkflow(cells, terminate);
      holds.letGo();
      expect((await stack().client.sweep()).restarted).toBeGreaterThan(cells.length / 2);
    },
    async 'another process locks the ledger'() {
      const unlock = lockSqlite(join(stack().home, 'ledger.db'));
      await goOnDuringOutage(stack()).finally(unlock);
    },
  };

  describeMatrix(stack, disturbances);

  describe('with a PostgreSQL ledger', () => {
    const ledger = useServer(startPostgres);
    const stack = useStack(() => ({
      env: holds.env,
      config: { quotas, targets: world.targets, ledger: { postgres: ledger.url } },
    }));
    describeMatrix(stack, {
      async 'the ledger restarts'() {
        await ledger.crash();
        await goOnDuringOutage(stack()).finally(ledger.start);
      },
    });
  });

  describeUnless(smallDiskObstacle, 'on a small disk', () => {
    const stack = useStack(() => ({
      env: holds.env,
      diskMb: 512,
      config: { quotas, targets: world.targets, sandbox: { reserveDiskMb: 16 } },
    }));
    describeMatrix(stack, {
      async 'the disk fills'() {
        const { worker } = (await stack().refresh()).pids;
        // A write-ahead log that has room left would go on taking commits.
        truncateWriteAheadLog(join(stack().home, 'ledger.db'));
        stack().disk.fill();
        // Each sandbox that is released gives space back.
        const refill = setInterval(() => stack().disk.fill(), 20);
        try {
          holds.letGo();
          // The gateway may have closed an idle connection while this process was busy filling the disk.
          const isLedgerFailing = () =>
            readinessOf(stack()).then(
              ({ ledger }) => !ledger,
              () => false,
            );
          await eventually('the ledger to fail', isLedgerFailing);
          await sleep(DISK_FULL_MS);
        } finally {
          clearInterval(refill);
          stack().disk.free();
        }
        expect((await stack().refresh()).pids.worker).toBe(worker);
      },
    });
  });

  test('a workflow that is reset after its end repeats nothing', async () => {
    const cells = kinds.map((kind) => ({ kind, id: newId() }));
    for (const { kind, id } of cells) await stack().execute(world.requestOf(kind, id));
    for (const { id } of cells) await stack().released(id);
    await eachWorkflow(cells, reset);
    for (const { kind, id } of cells) {
      const { workflowId } = (await stack().client.record(id)).placement;
      const observation = await temporal.client().workflow.getHandle(workflowId).result();
      expect([observation.status, await world.effectsOf(kind, id)]).toEqual(['verified', 1]);
    }
  });

  async function frozenAt(point, request, forMs) {
    holds.holdAt(point, request.operationId);
    await stack().client.submit(request);
    await eventually(point, () => holds.isHeld(point, request.operationId));
    await freeze(await worker(), forMs, holds.letGo);
    return stack().client.wait(request.operationId);
  }

  test('a sender that is frozen past its time limit and settleMs does not send beside a resend', async () => {
    const id = newId();
    const observation = await frozenAt(
      'execute.after-arm',
      { ...world.requestOf('lookup', id), timeoutMs: 2000 },
      6000,
    );
    await sleep(2000);
    expect(observation).toMatchObject({ status: 'failed', effect: 'none', error: { code: 'timeout' } });
    expect(world.shop.of(id).sends).toEqual([]);
  });

  test("a resend that is frozen past its key's window does not leave", async () => {
    const id = newId();
    world.shop.of(id).plan.push(mishaps.dropAnswer);
    expect((await frozenAt('reconcile.after-arm', order('brief', id), 4500)).status).toBe('unknown');
    expect(world.shop.of(id).sends).toHaveLength(1);
  });
});
