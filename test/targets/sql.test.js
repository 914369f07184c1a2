import { rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { makeCertificates } from '../support/network/sites.js';
import { secretNamed } from '../support/network/world.js';
import { eventually, temporaryFolder } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import {
  PASSWORD,
  payment,
  postgresObstacle,
  sqlAction,
  startCommitCutter,
  startPostgres,
} from '../support/targets/postgres.js';

describeUnless(postgresObstacle(), 'the sql channel', () => {
  const folder = temporaryFolder('sql');
  const tls = makeCertificates(folder, ['db.test']);
  // Nothing but a commit flushes the log, so a crash loses all that is not committed.
  const db = useServer(() =>
    startPostgres({ tls, settings: { wal_writer_delay: '10s', autovacuum: 'off' } }),
  );
  const cutter = useServer(async () => {
    const started = await startCommitCutter(db.port);
    return { ...started, on: (onCommit) => Object.assign(started, { onCommit }) };
  });
  const stack = useStack(() => ({
    env: { PGOPTIONS: '-c search_path=elsewhere', PGDATABASE: 'postgres' },
    config: {
      recovery: { retryFor: '2s', answerWithin: '3s' },
      targets: {
        db: { postgres: secretNamed('db-url'), risk: { destructive: 'medium' } },
        cut: { postgres: db.urlAt(cutter.address) },
        secure: { postgres: `${db.urlAt('db.test')}?sslmode=require`, connectTo: db.address, ca: tls.caFile },
        impostor: {
          postgres: `${db.urlAt('other.test')}?sslmode=require`,
          connectTo: db.address,
          ca: tls.caFile,
        },
        stranger: { postgres: `postgres://writ:not-the-password@${db.address}/shop` },
        garbled: { postgres: 'host=db password=kept-to-itself' },
      },
    },
  }));
  beforeAll(() => stack().client.setSecret('db-url', db.url));
  afterEach(() => cutter.on(() => undefined));
  afterAll(() => rmSync(folder, { recursive: true }));

  const run = (query, more, request) => stack().execute({ ...sqlAction('db', query, more), ...request });
  const insert = (ref) => `INSERT INTO payments (ref) VALUES ('${ref}')`;
  const isRunning = async (text) =>
    (
      await db.asAdmin(
        "SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND application_name = 'writ' AND query LIKE $1",
        [`%${text}%`],
      )
    ).length > 0;

  describe('values', () => {
    test.each([
      ['9007199254740993::bigint', '9007199254740993'],
      ['0.10::numeric', '0.10'],
      ['7::int', 7],
      ['0.1::float8 + 0.2', 0.30000000000000004],
      ["'NaN'::float8", 'NaN'],
      ['true', true],
      ['NULL', null],
      ["''", ''],
      ["E'\\U0001F30D\\r\\n'", '🌍\r\n'],
      ["'2024-02-29 23:59:59.123456+00'::timestamptz", '2024-02-29 23:59:59.123456+00'],
      ["'2024-02-29'::date", '2024-02-29'],
      ["'\\x00ff'::bytea", '\\x00ff'],
      [`'{"id": 9007199254740993, "n": [1.5]}'::jsonb`, { id: '9007199254740993', n: [1.5] }],
      [
        'ARRAY[[1.10, NULL], [2, 3]]::numeric[]',
        [
          ['1.10', null],
          ['2', '3'],
        ],
      ],
      ["ARRAY['a,b', 'NULL', '']", ['a,b', 'NULL', '']],
    ])('%s comes back as %j', async (expression, value) => {
      expect(await run(`SELECT ${expression} AS v`)).toMatchObject({
        status: 'completed',
        effect: 'none',
        result: { columns: ['v'], rows: [{ v: value }], rowCount: 1, truncated: false },
      });
    });

    test('are bound, not spliced, and two columns of one name both stay', async () => {
      const params = ["'); DROP TABLE payments; --", [1, 2], { a: 1 }];
      const { result } = await run('SELECT $1::text AS v, $2::int[] AS v, $3::jsonb AS v_2', { params });
      expect(result.rows).toEqual([{ v: params[0], v_3: [1, 2], v_2: { a: 1 } }]);
    });

    test('that are lists go to a json parameter as JSON', async () => {
      const { result } = await run('SELECT $1::jsonb AS a, $2::json AS b, $3::int[] AS c', {
        params: [[], [[1, 'x']], []],
      });
      expect(result.rows).toEqual([{ a: [], b: [[1, 'x']], c: [] }]);
      const refused = await run('SELECT $1::nowhere', { params: [[]] });
      expect([refused.error.code, refused.warnings]).toEqual(['sql_error', undefined]);
    });

    test('with more digits than a number keeps are refused in a file', async () => {
      const input =
        'actionType: sql\nactionPayload: { target: db, query: SELECT $1, params: [1234567890.123456789012] }';
      expect(await stack().json(['submit', '-'], { input })).toMatchObject({
        code: 2,
        stderr: expect.stringContaining('in quotes'),
      });
    });

    test('stream to an artifact when there are many, with every digit', async () => {
      const observation = await run(
        `SELECT n, repeat('x', 100) AS pad, '{"id":\n9007199254740993}'::json AS doc FROM generate_series(1, 200000) n`,
      );
      expect(observation.result).toMatchObject({ rowCount: 200_000, truncated: true });
      expect(observation.result.rows[0].n).toBe(1);
      expect(Buffer.byteLength(JSON.stringify(observation))).toBeLessThanOrEqual(32_768);
      const lines = (await stack().bytesOf(observation.result.uri)).toString().trimEnd().split('\n');
      expect([lines.length, lines.at(-1)]).toEqual([
        200_000,
        `{"n":200000,"pad":"${'x'.repeat(100)}","doc":{"id": 9007199254740993}}`,
      ]);
    });

    test('in CSV stay text in a spreadsheet, and numbers stay numbers', async () => {
      const query = `SELECT * FROM (VALUES ('=1+1', -5.10), ('@SUM(A1)', NULL), ('', 0), (E'a,"b"\\nc', 1), (' -2+3', 2), ('x;=1', 3)) AS t ("=name", amount)`;
      const csv = async (text) =>
        (await stack().bytesOf((await run(text, { format: 'csv' })).result.uri)).toString();
      expect(await csv(query)).toBe(
        `'=name,amount\n'=1+1,-5.10\n'@SUM(A1),\n"",0\n"a,""b""\nc",1\n' -2+3,2\n"x;=1",3\n`,
      );
      expect(await csv('SELECT 1 AS a WHERE false')).toBe('a\n');
    });

    test('past a limit stop the query, and not the worker', async () => {
      const before = (await stack().refresh()).pids.worker;
      expect((await run("SELECT repeat('x', 80000000)")).error.code).toBe('output_limit');
      const many = "SELECT repeat('x', 1000) FROM generate_series(1, 10000)";
      expect((await run(many, {}, { resourceBudget: { egressMb: 1 } })).error.code).toBe('egress_blocked');
      expect((await stack().refresh()).pids.worker).toBe(before);
    });

    test('never show the password', async () => {
      const { result } = await run(`SELECT 'p@ss' || '${PASSWORD.slice(4)}' AS v`, { format: 'csv' });
      expect(result.rows).toEqual([{ v: '*'.repeat(PASSWORD.length) }]);
      expect((await stack().bytesOf(result.uri)).toString()).not.toContain(PASSWORD);
    });
  });

  describe('a transaction', () => {
    test('of several statements commits whole, or not at all', async () => {
      const [kept, lost] = [newId(), newId()];
      const bound = { query: 'INSERT INTO payments (ref) VALUES ($1) RETURNING ref', params: [kept] };
      expect(await run([insert(kept), bound], { write: true })).toMatchObject({
        effect: 'applied',
        result: { rows: [{ ref: kept }], statements: [{ command: 'INSERT', rowCount: 1 }, { rowCount: 1 }] },
      });
      expect(await run([insert(lost), 'SELECT 1 / 0'], { write: true })).toMatchObject({
        status: 'failed',
        effect: 'none',
        result: { sqlState: '22012' },
        error: { code: 'sql_error', message: expect.stringContaining('division by zero') },
      });
      expect([await db.paymentsOf(kept), await db.paymentsOf(lost)]).toEqual([2, 0]);
    });

    test('that only reads is not said to have had no effect if it moved a sequence', async () => {
      const { effect } = await run(
        "SELECT set_config('transaction_read_only', NULL, true), setval('payments_id_seq', 555555)",
      );
      const { rows } = (await run('SELECT last_value FROM payments_id_seq')).result;
      expect(effect).toBe(rows[0].last_value === '555555' ? 'unknown' : 'none');
    });

    test('that fails at COMMIT has no effect', async () => {
      await db.query('CREATE TABLE once (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)');
      expect(await run('INSERT INTO once VALUES (1), (1)', { write: true })).toMatchObject({
        effect: 'none',
        result: { sqlState: '23505' },
      });
    });

    test.each([
      [[]],
      [["SELECT set_config('transaction_read_only', 'off', true)"]],
      [['RESET transaction_read_only']],
      [['SET default_transaction_read_only = off']],
    ])('is read-only without `write`, also after %j', async (before) => {
      const id = newId();
      expect(await run([...before, insert(id)])).toMatchObject({
        status: 'failed',
        effect: 'none',
        error: { code: 'sql_error' },
      });
      expect(await db.paymentsOf(id)).toBe(0);
    });

    test.each([
      'COMMIT',
      ' ; end',
      '/* a /* b */ c */ -- d\nCoMmIt AND CHAIN',
      'SET/**/TRANSACTION READ WRITE',
      "PREPARE TRANSACTION 'x'",
      'COPY payments TO STDOUT',
      '-- nothing',
    ])('cannot be ended by %j', (statement) =>
      expect(run([insert('x'), statement], { write: true })).rejects.toThrow(
        /query\[1\]: (is transaction control|is a COPY|holds no)/,
      ),
    );

    test.each([(id) => `${insert(id)}; COMMIT`, (id) => `DO $$ BEGIN ${insert(id)}; COMMIT; END $$`])(
      'cannot be ended from within a statement (%#)',
      async (query) => {
        const id = newId();
        expect(await run(query(id), { write: true })).toMatchObject({
          effect: 'none',
          error: { code: 'sql_error' },
        });
        expect(await db.paymentsOf(id)).toBe(0);
      },
    );

    test('is stopped at the server by its time limit, even one that it lifts', async () => {
      const id = newId();
      const query = [insert(id), 'SET statement_timeout = 0', 'SELECT pg_sleep(61)'];
      expect(await run(query, { write: true }, { timeoutMs: 1500 })).toMatchObject({
        effect: 'none',
        error: { code: 'timeout' },
      });
      expect([await isRunning('pg_sleep(61)'), await db.paymentsOf(id)]).toEqual([false, 0]);
    });

    test.each(['db', 'secure'])('on %s is stopped at the server by a cancel', async (target) => {
      const id = newId();
      await stack().client.submit({
        operationId: id,
        ...sqlAction(target, [insert(id), 'SELECT pg_sleep(62)'], { write: true }),
      });
      await eventually('the statement', () => isRunning('pg_sleep(62)'));
      expect(await stack().client.cancel(id, '30s')).toMatchObject({ status: 'cancelled', effect: 'none' });
      expect([await isRunning('pg_sleep(62)'), await db.paymentsOf(id)]).toEqual([false, 0]);
    });

    test('that has begun is not stopped by its ticket running out', async () => {
      const id = newId();
      const request = await stack().ticketed(
        sqlAction('db', [insert(id), 'SELECT pg_sleep(7)'], { write: true }),
        '1s',
      );
      expect([(await stack().execute(request)).effect, await db.paymentsOf(id)]).toEqual(['applied', 1]);
    });

    test('in a probe cannot write, or take its text from a result', async () => {
      const checked = (probe) =>
        run('SELECT 1', {}, { expectedEvidence: [{ probe, expect: { '$.rowCount': 1 } }] });
      await expect(checked(sqlAction('db', insert('x'), { write: true }))).rejects.toThrow(
        /must not change anything/,
      );
      await expect(checked(sqlAction('db', "SELECT '{{$.rowCount}}'"))).rejects.toThrow(
        /query: a {{placeholder}} cannot/,
      );
      expect([(await checked(sqlAction('db', insert('x')))).error.code, await db.paymentsOf('x')]).toEqual([
        'evidence_unavailable',
        0,
      ]);
    });
  });

  describe('a login', () => {
    test('over TLS verifies the server', async () => {
      const query = 'SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()';
      expect((await stack().execute(sqlAction('secure', query))).result.rows).toEqual([{ ssl: true }]);
      expect((await stack().execute(sqlAction('impostor', query))).error).toMatchObject({
        code: 'target_unreachable',
        message: expect.stringContaining('altnames'),
      });
    });

    test('that fails says why, and keeps the password', async () => {
      const refused = await stack().execute(sqlAction('stranger', 'SELECT 1'));
      const garbled = await stack().execute(sqlAction('garbled', 'SELECT 1'));
      expect([refused.result.sqlState, garbled.error.code]).toEqual(['28P01', 'invalid_config']);
      expect(JSON.stringify([refused, garbled])).not.toMatch(/not-the-password|kept-to-itself/);
      await expect(stack().execute(sqlAction('nowhere', 'SELECT 1'))).rejects.toThrow(
        /no postgres or mysql target "nowhere". Use one of db, /,
      );
    });
  });

  describe('a lost COMMIT', () => {
    const once = (react) => {
      let commits = 0;
      cutter.on(() => (commits++ === 0 ? react() : undefined));
      return () => commits;
    };

    test('that took effect is found in the server, with its true result', async () => {
      const [id, commits] = [newId(), once(() => 'answer')];
      expect(await stack().execute(payment('cut', id))).toMatchObject({
        status: 'verified',
        result: { rowCount: 1 },
        recovery: { resolution: { by: 'target' } },
      });
      expect([commits(), await db.paymentsOf(id)]).toEqual([1, 1]);
    });

    test('that did not is run again', async () => {
      const [id, commits] = [newId(), once(() => 'request')];
      expect((await stack().execute(payment('cut', id))).status).toBe('verified');
      expect([commits(), await db.paymentsOf(id)]).toEqual([2, 1]);
    });

    test('that never gets through ends with no effect', async () => {
      const id = newId();
      cutter.on(() => 'request');
      await stack().execute(payment('cut', id));
      expect(await stack().final(id)).toMatchObject({ status: 'failed', effect: 'none' });
      expect(await db.paymentsOf(id)).toBe(0);
    });

    test('in a crash of the server is not mistaken for a later transaction', async () => {
      const id = newId();
      once(() => db.crash().then(() => 'request'));
      expect((await stack().execute(payment('cut', id))).status).toBe('unknown');
      await stack().cli(['down']);
      await db.start();
      for (let count = 0; count < 5; count++) await db.query(insert('later'));
      await stack().up();
      await stack().client.reconcile(id);
      expect([(await stack().final(id)).status, await db.paymentsOf(id)]).toEqual(['verified', 1]);
    });

    test('stays unknown once the server is on another timeline', async () => {
      const id = newId();
      once(() => db.crash().then(() => 'request'));
      await stack().execute(payment('cut', id));
      await stack().cli(['down']);
      writeFileSync(join(db.dataFolder, 'standby.signal'), '');
      await db.start();
      await db.asAdmin('SELECT pg_promote()');
      await stack().up();
      expect(await stack().client.reconcile(id)).toMatchObject({
        status: 'unknown',
        recovery: { whyNotResent: expect.stringContaining('failed over') },
      });
      expect(await db.paymentsOf(id)).toBe(0);
    });
  });
});
