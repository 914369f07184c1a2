import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, beforeEach, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { eventually } from '../support/processes.js';
import { describeUnless, useStack } from '../support/setups.js';
import { newId, useServer } from '../support/targets/index.js';
import { mariadbObstacle, startCutter, startMariadb } from '../support/targets/mariadb.js';
import { postgresObstacle, sqlAction, startPostgres } from '../support/targets/postgres.js';

describeUnless(postgresObstacle() ?? mariadbObstacle(), 'the guards of the sql channel', () => {
  const servers = { postgres: useServer(startPostgres), mysql: useServer(startMariadb) };
  const cutter = useServer(async () => {
    const started = await startCutter(servers.postgres.port);
    return { ...started, on: (onSend) => Object.assign(started, { onSend }) };
  });
  const trusted = { destructive: 'medium' };
  const stack = useStack(() => ({
    config: {
      recovery: { retryFor: '2s', answerWithin: '2s' },
      targets: {
        postgres: { postgres: servers.postgres.url },
        mysql: { mysql: servers.mysql.url },
        'trusted-postgres': { postgres: servers.postgres.url, risk: trusted },
        'trusted-mysql': { mysql: servers.mysql.url, risk: trusted },
        demoted: { postgres: servers.postgres.url, risk: trusted },
        cut: { postgres: servers.postgres.urlAt(cutter.address) },
      },
      capabilities: {
        restock: {
          description: 'Replaces the stock.',
          steps: [
            { name: 'log', action: write('postgres', 'INSERT INTO log VALUES (1)') },
            { name: 'empty', action: write('mysql', 'DELETE FROM stock') },
          ],
        },
        clear: {
          description: 'Clears the stock.',
          risk: 'low',
          action: write('postgres', 'DELETE FROM stock'),
        },
      },
    },
  }));
  const write = (target, query, more) => sqlAction(target, query, { write: true, ...more });

  beforeAll(async () => {
    const tables = `CREATE TABLE stock (id int PRIMARY KEY, n int);
      CREATE TABLE log (n int);
      CREATE TABLE watched (id int);
      CREATE TABLE parents (id int PRIMARY KEY, n int);
      CREATE TABLE children (parent int, FOREIGN KEY (parent) REFERENCES parents (id) ON DELETE CASCADE ON UPDATE CASCADE);
      INSERT INTO parents VALUES (1, 0);
      INSERT INTO children VALUES (1), (1), (1);`;
    await servers.postgres.query(`${tables}
      CREATE FUNCTION bump() RETURNS int LANGUAGE sql AS 'UPDATE stock SET n = 9; SELECT 1';
      CREATE FUNCTION wipe() RETURNS int LANGUAGE sql AS 'TRUNCATE stock; SELECT 1';
      CREATE PROCEDURE bump_all() LANGUAGE sql AS 'UPDATE stock SET n = 9';
      CREATE FUNCTION on_watched() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM bump(); RETURN NULL; END';
      CREATE CONSTRAINT TRIGGER late AFTER INSERT ON watched INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION on_watched();`);
    await servers.mysql.query(`${tables}
      CREATE FUNCTION bump() RETURNS int DETERMINISTIC BEGIN UPDATE stock SET n = 9; RETURN 1; END;
      CREATE PROCEDURE bump_all() BEGIN UPDATE stock SET n = 9; DO 1; END;
      CREATE TRIGGER late AFTER INSERT ON watched FOR EACH ROW UPDATE stock SET n = 9;`);
  });
  beforeEach(() =>
    Promise.all(
      Object.values(servers).map((db) =>
        db.query('DELETE FROM stock; INSERT INTO stock VALUES (1, 0), (2, 0), (3, 0)'),
      ),
    ),
  );

  describe.each(['postgres', 'mysql'])('on %s', (dialect) => {
    const stock = async () =>
      (await servers[dialect].query('SELECT n FROM stock ORDER BY id')).map(({ n }) => n);
    const limited = (query, maxRows) => stack().execute(write(`trusted-${dialect}`, query, { maxRows }));

    test('a DELETE of a whole table waits for an approval that says why', async () => {
      const request = { operationId: newId(), ...write(dialect, 'DELETE FROM stock WHERE 1 = 1') };
      const agent = stack().clientWith(await stack().client.createToken('runtime', `agent-${dialect}`));
      const { status, error } = await agent.submit(request, '60s');
      expect([status, error.code, await stock()]).toEqual(['rejected', 'approval_required', [0, 0, 0]]);
      expect((await stack().cli(['approvals', 'show', error.approvalId])).stdout).toContain(
        'may delete every row of stock',
      );
      await stack().client.approvals.approve(error.approvalId);
      expect([(await agent.submit(request, '60s')).effect, await stock()]).toEqual(['applied', []]);
    });

    test('an ordinary write needs no approval', async () => {
      const { effect } = await stack().execute(write(dialect, 'UPDATE stock SET n = 5 WHERE id = 2'));
      expect([effect, await stock()]).toEqual(['applied', [0, 5, 0]]);
    });

    test('maxRows lets a write of that many rows commit', async () => {
      const query = [
        'UPDATE stock SET n = 1 WHERE id < 3',
        'INSERT INTO stock VALUES (4, 4)',
        'SELECT * FROM stock',
      ];
      expect([(await limited(query, 3)).effect, await stock()]).toEqual(['applied', [1, 1, 0, 4]]);
    });

    test('maxRows counts an upsert as one row', async () => {
      const onConflict = dialect === 'mysql' ? 'ON DUPLICATE KEY UPDATE' : 'ON CONFLICT (id) DO UPDATE SET';
      const { effect } = await limited(`INSERT INTO stock VALUES (1, 0) ${onConflict} n = 7`, 1);
      expect([effect, await stock()]).toEqual(['applied', [7, 0, 0]]);
    });

    test.each([
      ['one statement', 'UPDATE stock SET n = 1'],
      ['rows that match and do not change', 'UPDATE stock SET n = 0'],
      ['several statements', [1, 2, 3].map((id) => `UPDATE stock SET n = 1 WHERE id = ${id}`)],
      ['a function', 'SELECT bump()'],
      ['a procedure', 'CALL bump_all()'],
      ['a trigger', 'INSERT INTO watched VALUES (1)'],
      ['TRUNCATE', 'TRUNCATE stock'],
      ['DROP', 'DROP TABLE stock'],
      ['a foreign key that deletes', 'DELETE FROM parents WHERE id = 1'],
      ['a foreign key that updates', 'UPDATE parents SET id = 2 WHERE n = 0'],
      ...(dialect === 'postgres'
        ? [
            ['a WITH', 'WITH gone AS (DELETE FROM stock RETURNING 1) SELECT 1'],
            ['a DO block', 'DO $$ BEGIN DELETE FROM stock; END $$'],
            ['a function that truncates', 'SELECT wipe()'],
          ]
        : [['REPLACE', 'REPLACE INTO stock VALUES (1, 1), (2, 1), (3, 1)']]),
    ])('maxRows rolls back too many rows from %s', async (_, query) => {
      expect(await limited(query, 2)).toMatchObject({
        status: 'failed',
        effect: 'none',
        error: { code: 'row_limit' },
      });
      expect(await stock()).toEqual([0, 0, 0]);
      expect(await servers[dialect].query('SELECT parent FROM children WHERE parent = 1')).toHaveLength(3);
    });

    test('maxRows does not mind a foreign key whose column is left alone', async () =>
      expect((await limited('UPDATE parents SET n = n + 1 WHERE id = 1', 1)).effect).toBe('applied'));
  });

  test('a capability of low risk does not lower the risk of its SQL', async () => {
    const { error } = await stack().execute({
      actionType: 'capability',
      actionPayload: { name: 'clear', input: {} },
    });
    expect(error).toMatchObject({ code: 'approval_required' });
  });

  test('a destructive step makes all the steps wait for one approval', async () => {
    const request = {
      operationId: newId(),
      actionType: 'capability',
      actionPayload: { name: 'restock', input: {} },
    };
    const agent = stack().clientWith(await stack().client.createToken('runtime', 'agent'));
    const { error } = await agent.submit(request, '60s');
    expect(error.message).toContain('may delete every row of stock');
    expect(await servers.postgres.query('SELECT 1 FROM log')).toEqual([]);
    await stack().client.approvals.approve(error.approvalId);
    expect((await agent.submit(request, '60s')).effect).toBe('applied');
    expect(await servers.mysql.query('SELECT 1 FROM stock')).toEqual([]);
  });

  test('admission refuses a ticket of medium risk for destructive SQL', async () => {
    const request = await stack().ticketed(write('demoted', 'TRUNCATE stock'));
    await stack().cli(['down']);
    const file = join(stack().home, 'writ.yaml');
    const config = parse(readFileSync(file, 'utf8'));
    writeFileSync(
      file,
      stringify({ ...config, targets: { ...config.targets, demoted: config.targets.postgres } }),
    );
    await stack().up();
    expect(await stack().execute(request)).toMatchObject({
      status: 'rejected',
      error: { message: expect.stringContaining('high risk') },
    });
    expect(await servers.postgres.query('SELECT 1 FROM stock')).toHaveLength(3);
  });

  test('a write cannot change how the server reads the statements that policy has judged', async () => {
    const query = [
      'SET standard_conforming_strings = off',
      "DELETE FROM stock WHERE 'a\\' = n::text AND n::text = ' <> $$$$ OR true --'",
    ];
    expect(await stack().execute(write('postgres', query))).toMatchObject({
      effect: 'none',
      error: { message: expect.stringContaining('ambiguous') },
    });
    expect(await servers.postgres.query('SELECT 1 FROM stock')).toHaveLength(3);
  });

  describe('transaction: false', () => {
    const alone = (query, target = 'postgres', request = {}) =>
      stack().execute({ ...write(target, query, { transaction: false }), ...request });
    const indexesNamed = (name) =>
      servers.postgres.query('SELECT 1 FROM pg_indexes WHERE indexname = $1', [name]);

    test('runs what a transaction refuses', async () => {
      const query = 'CREATE INDEX CONCURRENTLY by_n ON stock (n)';
      expect((await stack().execute(write('postgres', query))).error.message).toContain('transaction: false');
      expect([(await alone(query)).effect, (await alone('VACUUM stock')).effect]).toEqual([
        'applied',
        'applied',
      ]);
      expect(await indexesNamed('by_n')).toHaveLength(1);
    });

    test.each([
      [{ write: false }, /needs write: true/],
      [{ maxRows: 1 }, /maxRows: needs a transaction/],
      [{ query: ['VACUUM', 'VACUUM'] }, /must be one statement/],
    ])('is refused with %j', (more, message) =>
      expect(stack().execute(write('postgres', 'VACUUM', { transaction: false, ...more }))).rejects.toThrow(
        message,
      ),
    );

    test.each(['VACUUM nowhere', 'INSERT INTO stock VALUES (4, 0), (1, 0)'])(
      'has no effect if %s fails',
      async (query) =>
        expect(await alone(query)).toMatchObject({
          status: 'failed',
          effect: 'none',
          error: { code: 'sql_error' },
        }),
    );

    test('is in doubt after an error that can leave work behind', async () => {
      expect(await alone('CREATE UNIQUE INDEX CONCURRENTLY broken ON stock (n)')).toMatchObject({
        status: 'unknown',
        result: { sqlState: '23505' },
      });
      expect(await indexesNamed('broken')).toHaveLength(1);
    });

    test('is in doubt when its answer is lost, and only a lookup ends that', async () => {
      let sends = 0;
      cutter.on((chunk) => (chunk.includes('INSERT INTO payments') && ++sends ? 'answer' : undefined));
      const [lost, found] = [newId(), newId()];
      const insert = (ref) => `INSERT INTO payments (ref) VALUES ('${ref}')`;
      expect(await alone(insert(lost), 'cut', { operationId: lost })).toMatchObject({
        status: 'unknown',
        error: { code: 'answer_lost' },
      });
      expect((await stack().client.reconcile(lost)).status).toBe('unknown');
      const probe = sqlAction('postgres', 'SELECT 1 FROM payments WHERE ref = $1', { params: [found] });
      const recovery = { lookup: { probe, expect: { '$.rowCount': 1 } } };
      await alone(insert(found), 'cut', { operationId: found, recovery });
      expect((await stack().final(found)).effect).toBe('applied');
      expect([
        sends,
        await servers.postgres.paymentsOf(lost),
        await servers.postgres.paymentsOf(found),
      ]).toEqual([2, 1, 1]);
    });

    test('is stopped at the server by a cancel', async () => {
      const [operationId, query] = [newId(), 'SELECT pg_sleep(63)'];
      const running = () =>
        servers.postgres.asAdmin("SELECT 1 FROM pg_stat_activity WHERE state = 'active' AND query = $1", [
          query,
        ]);
      await stack().client.submit({ operationId, ...write('postgres', query, { transaction: false }) });
      await eventually('the statement', async () => (await running()).length);
      expect((await stack().client.cancel(operationId, '30s')).effect).toBe('unknown');
      expect(await running()).toEqual([]);
    });
  });
});
