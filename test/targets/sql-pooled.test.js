import { beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { eventually } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { pgBouncerObstacle, startPgBouncer } from '../support/targets/pgbouncer.js';
import { payment, sqlAction, startCommitCutter, startPostgres } from '../support/targets/postgres.js';

describeUnless(pgBouncerObstacle(), 'a SQL target on a shared or managed server', () => {
  // Nothing but a commit flushes the log, so a crash loses all that is not committed.
  const db = useServer(() => startPostgres({ settings: { wal_writer_delay: '10s', autovacuum: 'off' } }));
  const bouncer = useServer(() =>
    startPgBouncer(db, {
      databases: {
        session: 'pool_mode=session',
        transaction: 'pool_mode=transaction',
        single: 'pool_mode=transaction pool_size=1',
      },
    }),
  );
  /** `loseNext` gets the next COMMIT alone, and says which half of the exchange is lost. */
  const useCutter = (server) =>
    useServer(async () => {
      const cutter = await startCommitCutter(server.port);
      const loseNext = (react) => {
        const seen = { commits: 0 };
        cutter.onCommit = () => (seen.commits++ === 0 ? react() : undefined);
        return seen;
      };
      return { ...cutter, loseNext };
    });
  const [beforeBouncer, beforeServer] = [useCutter(bouncer), useCutter(db)];
  const pools = ['session', 'transaction', 'single'];
  const stack = useStack(() => ({
    env: { PGOPTIONS: '-c search_path=elsewhere' },
    config: {
      recovery: { retryFor: '2s', answerWithin: '2s' },
      targets: {
        ...Object.fromEntries(
          pools.map((name) => [name, { postgres: db.urlAt(beforeBouncer.address, 'writ', name) }]),
        ),
        aurora: { postgres: db.urlAt(beforeServer.address, 'writ', 'aurora') },
      },
    },
  }));
  const run = (target, query, more) => stack().execute(sqlAction(target, query, more));
  const running = (text) =>
    db.asAdmin("SELECT pid FROM pg_stat_activity WHERE state = 'active' AND query = $1", [text]);

  describe.each(pools)('behind PgBouncer, in the pool "%s"', (pool) => {
    test('writes and reads', async () => {
      const id = newId();
      expect((await stack().execute(payment(pool, id))).status).toBe('verified');
      expect(await db.paymentsOf(id)).toBe(1);
      const { result } = await run(pool, 'SELECT $1::jsonb AS list', { params: [[1]] });
      expect(result.rows).toEqual([{ list: [1] }]);
    });

    test.each([
      ['answer', 1],
      ['request', 2],
    ])('a COMMIT whose %s is lost takes effect once', async (lost, commits) => {
      const [id, seen] = [newId(), beforeBouncer.loseNext(() => lost)];
      await stack().execute(payment(pool, id));
      expect((await stack().final(id)).status).toBe('verified');
      expect([seen.commits, await db.paymentsOf(id)]).toEqual([commits, 1]);
    });

    test('a cancel stops the statement at the server', async () => {
      const [id, sleep] = [newId(), 'SELECT pg_sleep(300)'];
      const query = [`INSERT INTO payments (ref) VALUES ('${id}')`, sleep];
      await stack().client.submit({ operationId: id, ...sqlAction(pool, query, { write: true }) });
      await eventually('the statement', async () => (await running(sleep)).length);
      expect(await stack().client.cancel(id, '30s')).toMatchObject({ status: 'cancelled', effect: 'none' });
      expect([await running(sleep), await db.paymentsOf(id)]).toEqual([[], 0]);
    });
  });

  describe('with one server connection for all clients', () => {
    beforeAll(() => db.query('CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)'));
    const leavings = [
      'SET search_path = elsewhere, public',
      'SELECT pg_advisory_lock(7)',
      'PREPARE p AS SELECT 1',
    ];

    test.each([
      ['a write', ['CREATE TEMPORARY TABLE payments ()'], true, 'completed'],
      ['a read', [], false, 'completed'],
      ['a failed statement', ['SELECT 1 / 0'], true, 'failed'],
      ['a failed COMMIT', ['INSERT INTO once VALUES (1), (1)'], true, 'failed'],
    ])('%s leaves nothing in the session of the next client', async (_, more, write, status) => {
      expect((await run('single', [...leavings, ...more], { write })).status).toBe(status);
      const left = await bouncer.query(
        `SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'
          UNION ALL SELECT name FROM pg_prepared_statements
          UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
          UNION ALL SELECT relname FROM pg_class WHERE relnamespace = pg_my_temp_schema()`,
        bouncer.urlOf('single'),
      );
      expect(left).toEqual([]);
    });

    test('a statement outside a transaction runs, and leaves nothing in the session either', async () => {
      for (const query of ['VACUUM payments', 'SET search_path = elsewhere'])
        expect((await run('single', query, { write: true, transaction: false })).effect).toBe('applied');
      const left = "SELECT name FROM pg_settings WHERE source = 'session' AND name <> 'application_name'";
      expect(await bouncer.query(left, bouncer.urlOf('single'))).toEqual([]);
    });

    test('maxRows does not count the rows of the client before', async () => {
      await bouncer.query(
        "INSERT INTO payments (ref) SELECT 'x' FROM generate_series(1, 9)",
        bouncer.urlOf('single'),
      );
      const { effect } = await run('single', "INSERT INTO payments (ref) VALUES ('x')", {
        write: true,
        maxRows: 1,
      });
      expect(effect).toBe('applied');
    });

    test('writes that come at once all commit', async () => {
      const ids = [newId(), newId(), newId()];
      const ended = await Promise.all(ids.map((id) => stack().execute(payment('single', id))));
      expect(ended.map(({ status }) => status)).toEqual(ids.map(() => 'verified'));
      expect(await Promise.all(ids.map(db.paymentsOf))).toEqual([1, 1, 1]);
    });

    test("a cancel in PgBouncer's queue leaves the client that has the connection alone", async () => {
      const [id, sleep] = [newId(), 'SELECT pg_sleep(301)'];
      const other = bouncer.query(sleep, bouncer.urlOf('single')).catch(() => {});
      const { pid } = await eventually('the other client', async () => (await running(sleep))[0]);
      onTestFinished(() => db.asAdmin('SELECT pg_cancel_backend($1)', [pid]).then(() => other));
      await stack().client.submit(payment('single', id));
      await eventually('the queue', async () =>
        (await bouncer.command('SHOW POOLS')).some((pool) => Number(pool.cl_waiting) > 0),
      );
      expect(await stack().client.cancel(id, '30s')).toMatchObject({ status: 'cancelled', effect: 'none' });
      expect([await running(sleep), await db.paymentsOf(id)]).toEqual([[{ pid }], 0]);
    });
  });

  describe('that refuses pg_current_wal_lsn, as Aurora does', () => {
    const query = (text, values, user = 'writ') =>
      db.query(text, values, db.urlAt(db.address, user, 'aurora'));
    const paymentsOf = async (id) => (await query('SELECT 1 FROM payments WHERE ref = $1', [id])).length;
    beforeAll(async () => {
      await db.asAdmin('CREATE DATABASE aurora OWNER writ');
      await query('CREATE TABLE payments (id serial PRIMARY KEY, ref text NOT NULL)');
      await query('REVOKE EXECUTE ON FUNCTION pg_current_wal_lsn FROM PUBLIC', [], 'admin');
    });

    test.each([
      ['answer', 1],
      ['request', 2],
    ])('a COMMIT whose %s is lost takes effect once', async (lost, commits) => {
      const [id, seen] = [newId(), beforeServer.loseNext(() => lost)];
      await stack().execute(payment('aurora', id));
      expect((await stack().final(id)).status).toBe('verified');
      expect([seen.commits, await paymentsOf(id)]).toEqual([commits, 1]);
    });

    test('a COMMIT lost in a crash is not mistaken for a later transaction with its id', async () => {
      const id = newId();
      const crash = async () => {
        const [{ pid }] = await db.asAdmin(
          "SELECT pid FROM pg_stat_activity WHERE datname = 'aurora' AND backend_xid IS NOT NULL",
        );
        // The server recovers from the death of one backend by itself, and keeps its start time.
        process.kill(pid, 'SIGKILL');
        await eventually('the crash to be noticed', () =>
          db.asAdmin('SELECT 1 FROM pg_stat_activity WHERE pid = $1', [pid]).then(
            (rows) => rows.length === 0,
            () => false,
          ),
        );
        for (let count = 0; count < 5; count++) await query("INSERT INTO payments (ref) VALUES ('later')");
      };
      const crashed = new Promise((resolve) =>
        beforeServer.loseNext(() =>
          crash()
            .then(resolve)
            .then(() => 'request'),
        ),
      );
      await Promise.all([stack().execute(payment('aurora', id)), crashed]);
      expect(await stack().client.reconcile(id, '30s')).toMatchObject({
        status: 'unknown',
        recovery: { whyNotResent: expect.stringContaining('has restarted') },
      });
      expect(await paymentsOf(id)).toBe(0);
    });
  });
});
