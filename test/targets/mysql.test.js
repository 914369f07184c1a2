import { existsSync, rmSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, afterEach, beforeAll, describe, expect, test } from 'vitest';
import { makeCertificates } from '../support/network/sites.js';
import { secretNamed } from '../support/network/world.js';
import { eventually, temporaryFolder } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import {
  isMariadb,
  mariadbObstacle,
  mysqlPayment,
  startCutter,
  startMariadb,
} from '../support/targets/mariadb.js';
import { PASSWORD, sqlAction } from '../support/targets/postgres.js';

describeUnless(mariadbObstacle(), 'the sql channel on MariaDB', () => {
  const folder = temporaryFolder('mysql');
  const tls = makeCertificates(folder, ['db.test', 'localhost']);
  const db = useServer(() => startMariadb({ tls }));
  const cutter = useServer(async () => {
    const started = await startCutter(db.port);
    return { ...started, on: (onSend) => Object.assign(started, { onSend }) };
  });
  const risk = { destructive: 'medium' };
  const secure = (host, more) => ({
    mysql: `${db.urlAt(host)}?ssl-mode=REQUIRED`,
    connectTo: db.address,
    ...more,
  });
  const stack = useStack(() => ({
    config: {
      recovery: { retryFor: '2s', answerWithin: '2s' },
      targets: {
        db: { mysql: secretNamed('db-url'), risk },
        admin: { mysql: db.urlAt(db.address, 'admin'), risk },
        cut: { mysql: db.urlAt(cutter.address), settleMs: 300 },
        marked: { mysql: db.urlAt(cutter.address), commitTable: 'writ_commits' },
        unmarked: { mysql: db.url, commitTable: 'shop.nowhere' },
        secure: secure('db.test', { ca: tls.caFile }),
        impostor: secure('other.test', { ca: tls.caFile }),
        numeric: secure(db.address, { ca: tls.caFile }),
        untrusted: secure('db.test'),
        stranger: { mysql: `mysql://writ:not-the-password@${db.address}/shop` },
        garbled: { mysql: 'host=db password=kept-to-itself' },
      },
    },
  }));
  beforeAll(() => stack().client.setSecret('db-url', db.url));
  afterEach(() => cutter.on(() => undefined));
  afterAll(() => rmSync(folder, { recursive: true }));

  const run = (query, more, request) => stack().execute({ ...sqlAction('db', query, more), ...request });
  const write = (query, more, request) => run(query, { write: true, ...more }, request);
  const insert = (ref) => `INSERT INTO payments (ref) VALUES ('${ref}')`;
  const isRunning = async (text) =>
    (await db.query('SHOW FULL PROCESSLIST')).some(
      ({ User, Info }) => User === 'writ' && Info?.includes(text),
    );
  const hasTable = async (name) => (await db.query('SHOW TABLES LIKE ?', [name])).length > 0;
  const noEffect = (code, text = '') => ({
    status: 'failed',
    effect: 'none',
    error: { code, message: expect.stringContaining(text) },
  });

  describe('values', () => {
    test('come back exactly', async () => {
      const cases = [
        ['BIGINT', '9007199254740993', '9007199254740993'],
        ['BIGINT UNSIGNED', '18446744073709551615', '18446744073709551615'],
        ['DECIMAL(30, 2)', '12345678901234567890.10', '12345678901234567890.10'],
        ['INT UNSIGNED', '4294967295', 4294967295],
        ['BOOLEAN', 'true', 1],
        ['DOUBLE', '0.1e0 + 0.2e0', 0.30000000000000004],
        ['FLOAT', '0.1', 0.1],
        ['INT', 'NULL', null],
        ['TEXT', "''", ''],
        ['TEXT', "'🌍\\r\\n'", '🌍\r\n'],
        ['TEXT CHARACTER SET latin1', "'é€'", 'é€'],
        ['DATETIME(6)', "'2024-02-29 23:59:59.123456'", '2024-02-29 23:59:59.123456'],
        ['DATETIME', "'2024-02-29'", '2024-02-29 00:00:00'],
        ['DATE', "'2024-02-29'", '2024-02-29'],
        ['TIME(3)', "'-838:59:58.120'", '-838:59:58.120'],
        ['BLOB', "x'00ff'", '\\x00ff'],
        ['BIT(4)', "b'0101'", '0101'],
        ["ENUM('a', 'b')", "'b'", 'b'],
        ['JSON', `'{"id": 9007199254740993, "n": [1.5, "é"]}'`, { id: '9007199254740993', n: [1.5, 'é'] }],
        ['POINT', 'POINT(0, 0)', `\\x000000000101000000${'0'.repeat(32)}`],
      ];
      await db.query(`CREATE TABLE samples (${cases.map(([type], at) => `c${at} ${type}`)});
        INSERT INTO samples VALUES (${cases.map(([, literal]) => literal)})`);
      const { effect, result } = await run('SELECT * FROM samples');
      expect([effect, result.command, result.rowCount]).toEqual(['none', 'SELECT', 1]);
      expect(Object.values(result.rows[0])).toEqual(cases.map(([, , value]) => value));
    });

    test('are bound, not spliced, and keep their digits', async () => {
      await db.query(
        'CREATE TABLE bound (a TEXT, b BIGINT, c DECIMAL(30, 2), d JSON, e BOOLEAN, f INT, g BLOB)',
      );
      const text = "\\'); DROP TABLE payments; -- ?";
      const { result } = await write([
        {
          query: 'INSERT INTO bound VALUES (?, ?, 12345678901234567890.10 + ?, ?, ?, ?, UNHEX(?))',
          params: [text, '9007199254740993', 0.1, [{ a: 1 }], true, null, '00ff'],
        },
        { query: 'SELECT *, a FROM bound LIMIT ?', params: [1] },
      ]);
      expect(result.rows).toEqual([
        {
          a: text,
          b: '9007199254740993',
          c: '12345678901234567890.20',
          d: [{ a: 1 }],
          e: 1,
          f: null,
          g: '\\x00ff',
          a_2: text,
        },
      ]);
      expect(await run('SELECT ?, ?', { params: [1] })).toMatchObject(
        noEffect('sql_error', '2 "?" and 1 params'),
      );
    });

    const numbers = (count) =>
      `(WITH RECURSIVE d (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM d WHERE n < 500) SELECT a.n FROM d a, d b LIMIT ${count}) t`;

    test('stream to an artifact when there are many', async () => {
      const { result } = await run(`SELECT REPEAT('x', 100) AS pad FROM ${numbers(100_000)}`);
      expect(result).toMatchObject({ rowCount: 100_000, truncated: true });
      expect((await stack().bytesOf(result.uri)).toString().trimEnd().split('\n')).toHaveLength(100_000);
    });

    test('in CSV stay text in a spreadsheet, and never show the password', async () => {
      const query = `SELECT '=1+1' AS a, -5.10 AS b, NULL AS c, CONCAT('p@ss', '${PASSWORD.slice(4)}') AS d`;
      const { result } = await run(query, { format: 'csv' });
      expect((await stack().bytesOf(result.uri)).toString()).toBe(
        `a,b,c,d\n'=1+1,-5.10,,${'*'.repeat(PASSWORD.length)}\n`,
      );
    });

    test('past a limit stop the query, and not the worker', async () => {
      const before = (await stack().refresh()).pids.worker;
      expect((await run("SELECT REPEAT('x', 80000000)")).error.code).toBe('output_limit');
      const many = `SELECT REPEAT('x', 1000) FROM ${numbers(10_000)}`;
      expect((await run(many, {}, { resourceBudget: { egressMb: 1 } })).error.code).toBe('egress_blocked');
      expect((await stack().refresh()).pids.worker).toBe(before);
    });
  });

  describe('a read', () => {
    beforeAll(() =>
      db.query(`CREATE PROCEDURE escape_read() BEGIN COMMIT; SET SESSION TRANSACTION READ WRITE; ${insert('escaped')}; END;
        CREATE FUNCTION sneak() RETURNS INT DETERMINISTIC BEGIN ${insert('escaped')}; RETURN 1; END`),
    );

    test.each([
      'SHOW TABLES',
      'DESCRIBE payments',
      'EXPLAIN SELECT 1',
      '# why\n(SELECT /*!40001 SQL_NO_CACHE */ 1);',
    ])('can be %j', async (query) => expect((await run(query)).result.rowCount).toBeGreaterThan(0));

    test.each([
      [[insert('escaped')]],
      [['SELECT sneak()']],
      [['SET @a = sneak()']],
      [['CALL escape_read()']],
      [['CREATE TABLE escaped (a INT)']],
      [['SET @@session.tx_read_only = 0', 'CREATE TABLE escaped (a INT)']],
      [['SET STATEMENT tx_read_only = 0 FOR CREATE TABLE escaped (a INT)']],
      [["EXECUTE IMMEDIATE 'CREATE TABLE escaped (a INT)'"]],
      [['/*! CREATE TABLE escaped */ SELECT 1 AS a']],
      [['# a\nCOMMIT', insert('escaped')]],
      [['SELECT 1; CREATE TABLE escaped (a INT)']],
      [['SET @a = 1, GLOBAL max_connections = 20']],
    ])('cannot write by %j, even as an administrator', async (query) => {
      expect(await stack().execute(sqlAction('admin', query))).toMatchObject(noEffect('sql_error'));
      expect([await db.paymentsOf('escaped'), await hasTable('escaped')]).toEqual([0, false]);
    });

    test.each(['INTO OUTFILE', 'into/**/dumpfile', '/*! INTO OUTFILE */'])(
      'cannot write a file by %s',
      async (into) => {
        const file = join(db.folder, 'written');
        expect(await stack().execute(sqlAction('admin', `SELECT 1 ${into} '${file}'`))).toMatchObject(
          noEffect('sql_error'),
        );
        expect(existsSync(file)).toBe(false);
      },
    );
  });

  describe('a write', () => {
    test('of several statements commits whole, or not at all', async () => {
      const [kept, lost] = [newId(), newId()];
      expect(await write([insert(kept), insert(kept)])).toMatchObject({
        effect: 'applied',
        result: {
          insertId: expect.any(String),
          statements: [{ command: 'INSERT', rowCount: 1 }, { rowCount: 1 }],
        },
      });
      expect(await write([insert(lost), 'SELECT * FROM nowhere'])).toMatchObject({
        ...noEffect('sql_error', 'nowhere'),
        result: { sqlState: '42S02' },
      });
      expect([await db.paymentsOf(kept), await db.paymentsOf(lost)]).toEqual([2, 0]);
    });

    test.each([
      'CREATE TABLE early (a INT)',
      'LOCK TABLES payments WRITE',
      'SET autocommit = 1',
      '/* /* */ COMMIT -- */ SELECT 1',
      'CALL commits()',
    ])('cannot be committed early by %j', async (statement) => {
      const id = newId();
      await db.query('CREATE PROCEDURE IF NOT EXISTS commits() COMMIT');
      expect(await write([insert(id), statement, 'SELECT * FROM nowhere'])).toMatchObject(
        noEffect('sql_error'),
      );
      expect([await db.paymentsOf(id), await hasTable('early')]).toEqual([0, false]);
    });

    test('that commits by itself runs alone, and an error is not taken for a rollback', async () => {
      expect((await write('CREATE TABLE brief (a INT)')).effect).toBe('applied');
      expect(await write('CREATE TABLE brief (a INT)')).toMatchObject(noEffect('sql_error', 'exists'));
      expect(await write('DROP TABLE brief', { transaction: true })).toMatchObject(
        noEffect('sql_error', 'commits at once'),
      );
      expect(await write('DROP TABLE brief, nowhere')).toMatchObject({
        status: 'unknown',
        effect: 'unknown',
      });
      // MySQL's DROP is atomic, and MariaDB's is not.
      expect(await hasTable('brief')).toBe(!isMariadb);
    });

    test.each(['LOAD DATA LOCAL', 'LOAD DATA /*! LOCAL */'])(
      "cannot read the worker's files by %s",
      async (load) => {
        const [file, id] = [join(folder, 'private.txt'), newId()];
        writeFileSync(file, id);
        expect(await write(`${load} INFILE '${file}' INTO TABLE payments (ref)`)).toMatchObject(
          noEffect('sql_error'),
        );
        expect(await db.paymentsOf(id)).toBe(0);
      },
    );

    test('is refused if the server would end its strings elsewhere than policy did', async () => {
      const [{ mode }] = await db.query('SELECT @@global.sql_mode AS mode');
      await db.query("SET GLOBAL sql_mode = 'NO_BACKSLASH_ESCAPES'");
      const observation = await write("DELETE FROM payments WHERE ref = 'a\\' OR 1 -- '").finally(() =>
        db.query('SET GLOBAL sql_mode = ?', [mode]),
      );
      expect(observation).toMatchObject(noEffect('sql_error', 'ambiguous'));
    });

    test('that loses a deadlock runs again', async () => {
      await db.query(
        'CREATE TABLE seats (id INT PRIMARY KEY, n INT); INSERT INTO seats VALUES (1, 0), (2, 0), (3, 0), (4, 0)',
      );
      const other = await db.open();
      const take = (id) => `UPDATE seats SET n = n + 1 WHERE id = ${id}`;
      await other.query(`BEGIN; ${[2, 3, 4].map(take).join(';')}`);
      const writing = write([take(1), take(2)]);
      await eventually('the wait for a lock', () => isRunning(take(2)));
      await other.query(`${take(1)}; COMMIT`).finally(() => other.end());
      expect((await writing).effect).toBe('applied');
      expect((await db.query('SELECT n FROM seats ORDER BY id')).map(({ n }) => n)).toEqual([2, 2, 1, 1]);
    });

    test('is stopped at the server by its time limit, even one that it lifts', async () => {
      const id = newId();
      const query = [
        insert(id),
        `SET ${isMariadb ? 'max_statement_time' : 'max_execution_time'} = 0`,
        'SELECT SLEEP(61)',
      ];
      expect(await write(query, {}, { timeoutMs: 1500 })).toMatchObject({
        effect: 'none',
        error: { code: 'timeout' },
      });
      expect([await isRunning('SLEEP(61)'), await db.paymentsOf(id)]).toEqual([false, 0]);
    });

    test.each(['db', 'secure'])('on %s is stopped at the server by a cancel', async (target) => {
      const id = newId();
      await stack().client.submit({
        operationId: id,
        ...sqlAction(target, [insert(id), 'DO SLEEP(62)'], { write: true }),
      });
      await eventually('the statement', () => isRunning('SLEEP(62)'));
      expect(await stack().client.cancel(id, '30s')).toMatchObject({ status: 'cancelled', effect: 'none' });
      expect([await isRunning('SLEEP(62)'), await db.paymentsOf(id)]).toEqual([false, 0]);
    });
  });

  describe('beside a table that has no transactions', () => {
    beforeAll(() =>
      db.query(`CREATE TABLE notes (ref VARCHAR(100)) ENGINE=MyISAM; CREATE TABLE noted (ref VARCHAR(100));
        CREATE TRIGGER note AFTER INSERT ON noted FOR EACH ROW INSERT INTO notes VALUES (NEW.ref)`),
    );
    afterAll(() => db.query('DROP TABLE notes, noted'));
    const notesOf = async (ref) => (await db.query('SELECT 1 FROM notes WHERE ref = ?', [ref])).length;

    test('a failure says whether anything stayed', async () => {
      const [clean, stuck] = [newId(), newId()];
      expect(await write([insert(clean), 'SELECT * FROM nowhere'])).toMatchObject(noEffect('sql_error'));
      expect(await write([`INSERT INTO noted VALUES ('${stuck}')`, 'SELECT * FROM nowhere'])).toMatchObject({
        status: 'failed',
        effect: 'partial',
        error: { code: 'sql_error', message: expect.stringContaining('MyISAM') },
      });
      expect([await db.paymentsOf(clean), await notesOf(stuck)]).toEqual([0, 1]);
    });

    test('maxRows is refused for it, and admits what a trigger left there', async () => {
      const id = newId();
      expect(await write(`INSERT INTO notes VALUES ('${id}')`, { maxRows: 0 })).toMatchObject(
        noEffect('row_limit', 'notes'),
      );
      expect(await notesOf(id)).toBe(0);
      expect(await write(`INSERT INTO noted VALUES ('${id}')`, { maxRows: 0 })).toMatchObject({
        effect: 'partial',
        error: { code: 'row_limit' },
      });
    });

    test('a timeout still stops the statement, and proves the rollback', async () => {
      const id = newId();
      const observation = await write([insert(id), 'DO SLEEP(64)'], {}, { timeoutMs: 1000 });
      expect(observation).toMatchObject({ effect: 'none', error: { code: 'timeout' } });
      expect([await isRunning('SLEEP(64)'), await db.paymentsOf(id)]).toEqual([false, 0]);
    });

    test('a write whose connection breaks before the commit is not run again', async () => {
      const id = newId();
      cutter.on((chunk) => (chunk.includes('XA END') ? 'request' : undefined));
      await stack().execute({
        operationId: id,
        ...sqlAction('marked', `INSERT INTO noted VALUES ('${id}')`, { write: true }),
      });
      expect([(await stack().client.reconcile(id)).status, await notesOf(id)]).toEqual(['unknown', 1]);
    });
  });

  describe('a login', () => {
    test('over TLS verifies the server', async () => {
      const ask = (target) => stack().execute(sqlAction(target, "SHOW STATUS LIKE 'Ssl_version'"));
      expect((await ask('secure')).result.rows[0].Value).toMatch(/^TLS/);
      for (const [target, why] of [
        ['impostor', /altnames/],
        ['numeric', /altnames/],
        ['untrusted', /certificate/],
      ])
        expect((await ask(target)).error).toMatchObject({
          code: 'target_unreachable',
          message: expect.stringMatching(why),
        });
    });

    test('that fails says why, and keeps the password', async () => {
      const refused = await stack().execute(sqlAction('stranger', 'SELECT 1'));
      const garbled = await stack().execute(sqlAction('garbled', 'SELECT 1'));
      expect([refused.result.sqlState, garbled.error.code]).toEqual(['28000', 'invalid_config']);
      expect(JSON.stringify([refused, garbled])).not.toMatch(/not-the-password|kept-to-itself/);
    });
  });

  describe('a lost commit', () => {
    const once = (react) => {
      let commits = 0;
      cutter.on((chunk) => (chunk.includes('XA COMMIT') && commits++ === 0 ? react() : undefined));
      return () => commits;
    };

    test.each([
      ['answer', 1],
      ['request', 0],
    ])('stays unknown with nothing to prove it, if its %s is lost', async (loss, rows) => {
      const [id, commits] = [newId(), once(() => loss)];
      expect(await stack().execute(mysqlPayment('cut', id))).toMatchObject({
        status: 'unknown',
        error: { code: 'answer_lost' },
      });
      expect((await stack().client.reconcile(id)).status).toBe('unknown');
      expect([commits(), await db.paymentsOf(id)]).toEqual([1, rows]);
    });

    describe.each([
      ['answer', 1],
      ['request', 2],
    ])('whose %s is lost', (loss, sends) => {
      test('is settled by a lookup', async () => {
        const [id, commits] = [newId(), once(() => loss)];
        const probe = sqlAction('db', 'SELECT id FROM payments WHERE ref = ?', {
          params: ['{{operationId}}'],
        });
        const lookup = { probe, expect: { '$.rowCount': 1 }, absent: { '$.rowCount': 0 } };
        await stack().execute({ ...mysqlPayment('cut', id), expectedEvidence: [], recovery: { lookup } });
        expect([(await stack().final(id)).effect, commits(), await db.paymentsOf(id)]).toEqual([
          'applied',
          sends,
          1,
        ]);
      });

      test('is settled by the commitTable, with its true result', async () => {
        const [id, commits] = [newId(), once(() => loss)];
        await stack().execute(mysqlPayment('marked', id));
        expect([(await stack().final(id)).status, commits(), await db.paymentsOf(id)]).toEqual([
          'verified',
          sends,
          1,
        ]);
      });
    });

    test('that was never sent is run again', async () => {
      let ends = 0;
      cutter.on((chunk) => (chunk.includes('XA END') && ends++ === 0 ? 'answer' : undefined));
      const id = newId();
      expect((await stack().execute(mysqlPayment('cut', id))).status).toBe('verified');
      expect([ends, await db.paymentsOf(id)]).toEqual([2, 1]);
    });

    test('that is only delayed is not taken for a rollback', async () => {
      let letGo;
      const until = new Promise((resolve) => {
        letGo = resolve;
      });
      const [id, commits] = [newId(), once(() => ({ until }))];
      await stack().execute(mysqlPayment('marked', id));
      await expect
        .poll(async () => (await stack().client.reconcile(id)).recovery.whyNotResent)
        .toContain('in progress');
      letGo();
      await stack().client.reconcile(id);
      expect([(await stack().final(id)).status, commits(), await db.paymentsOf(id)]).toEqual([
        'verified',
        1,
        1,
      ]);
    });

    test('needs a commitTable that exists, and that no statement touches', async () => {
      const id = newId();
      expect(await stack().execute(mysqlPayment('unmarked', id))).toMatchObject(
        noEffect('invalid_config', 'CREATE TABLE shop.nowhere'),
      );
      const query = [insert(id), 'DELETE FROM Writ_Commits WHERE at > 0'];
      expect(await stack().execute(sqlAction('marked', query, { write: true }))).toMatchObject(
        noEffect('sql_error', 'commitTable'),
      );
      expect(await db.paymentsOf(id)).toBe(0);
    });

    test('in a crash of the server runs again only on the same server', async () => {
      const id = newId();
      once(() => db.crash().then(() => 'request'));
      expect((await stack().execute(mysqlPayment('marked', id))).status).toBe('unknown');
      await db.start('--server-id=77');
      await expect
        .poll(async () => (await stack().client.reconcile(id)).recovery.whyNotResent)
        .toContain('failed over');
      await db.crash();
      await db.start();
      await stack().client.reconcile(id);
      expect([(await stack().final(id)).status, await db.paymentsOf(id)]).toEqual(['verified', 1]);
    });
  });
});
