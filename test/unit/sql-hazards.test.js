import { describe, expect, test } from 'vitest';
import { parseRoute } from '../../dist/request/request.js';
import { hazardsOf } from '../../dist/request/sql/hazards.js';

const risk = { read: 'low', write: 'medium' };
const targets = { postgres: { kind: 'postgres', risk }, mysql: { kind: 'mysql', risk } };
const sql = (target, query, more) => ({
  actionType: 'sql',
  actionPayload: { target, query, write: true, ...more },
});

async function reasonOf(request) {
  const hazards = await hazardsOf(
    { owner: 'test' },
    [parseRoute({ operationId: 'op', ...request })],
    targets,
  );
  return [...hazards.values()][0]?.reason;
}

const EVERY_ROW = /may (update|delete) every row of t$/;

const ordinary = {
  both: [
    "INSERT INTO t (a) VALUES ('DROP TABLE t; DELETE FROM t')",
    'INSERT INTO t SELECT * FROM u',
    'INSERT INTO t (a) VALUES (1) RETURNING id;',
    'UPDATE t SET a = a + 1 WHERE id = 1',
    "UPDATE t SET a = 1 WHERE 1 = 1 AND (b = 'x' OR c IS NULL)",
    'UPDATE t SET a = 1 WHERE active',
    'UPDATE t SET a = 1 WHERE NOT (active AND a = 2)',
    'UPDATE t SET a = 1 WHERE a <> b',
    'UPDATE t SET a = 1 WHERE (a, b) = (1, 2)',
    'UPDATE t SET a = 1 WHERE 1 = 0 OR id = 2',
    'UPDATE s.t SET a = 1 WHERE s.t.id = 1',
    'DELETE FROM t WHERE false',
    'DELETE FROM t WHERE deleted_at IS NOT NULL',
    "DELETE FROM t WHERE lower(name) LIKE 'test%' OR name NOT LIKE '%'",
    'DELETE FROM t WHERE id IN (1, 2) OR id BETWEEN 5 AND 6',
    'DELETE FROM t WHERE id IN (SELECT id FROM u)',
    'DELETE FROM t WHERE id NOT IN (SELECT id FROM u)',
    'DELETE FROM t WHERE id IN (SELECT id FROM t WHERE a = 1)',
    'DELETE FROM t WHERE id IN (SELECT id FROM t ORDER BY id LIMIT 100)',
    'DELETE FROM t WHERE NOT EXISTS (SELECT 1 FROM u WHERE u.t_id = t.id)',
    'DELETE FROM t AS x WHERE x.id = 1',
    'WITH old AS (SELECT 1 AS id) DELETE FROM t WHERE id IN (SELECT id FROM old)',
    '/* DROP TABLE t */ UPDATE t SET a = 1 -- all\nWHERE id = 1',
    'SELECT sum(a) FROM t FOR UPDATE',
    'CREATE TABLE t (id int PRIMARY KEY, u int REFERENCES u (id) ON DELETE CASCADE ON UPDATE CASCADE)',
    'CREATE UNIQUE INDEX i ON t (a)',
    'CREATE OR REPLACE VIEW v AS SELECT 1',
    'ALTER TABLE t ADD COLUMN b int',
    'ALTER TABLE t ALTER COLUMN b DROP DEFAULT',
    'GRANT DELETE, UPDATE ON t TO someone',
  ],
  postgres: [
    'UPDATE t SET a = $1 WHERE id = ANY ($2) AND ($3::int IS NULL OR b = $3)',
    "UPDATE t SET a = 1 WHERE doc->>'id' = $1 OR doc @> $2",
    'UPDATE t SET a = u.a FROM u WHERE t.id = u.id',
    'DELETE FROM t a USING t b WHERE a.email = b.email AND a.id > b.id',
    'INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET a = 1',
    'WITH gone AS (DELETE FROM t WHERE id = 1 RETURNING *) INSERT INTO u SELECT * FROM gone',
    'MERGE INTO t USING u ON t.id = u.id WHEN MATCHED THEN UPDATE SET a = 1 WHEN NOT MATCHED THEN INSERT VALUES (1)',
    'SELECT place_order($1)',
    'SET LOCAL lock_timeout = 100',
    'CREATE INDEX CONCURRENTLY i ON t (a)',
    'VACUUM (ANALYZE) t',
  ],
  mysql: [
    'INSERT IGNORE INTO t SET a = ?',
    'INSERT INTO t (a) VALUES (?) ON DUPLICATE KEY UPDATE a = VALUES(a)',
    'INSERT INTO t (a) VALUES (?) AS n ON DUPLICATE KEY UPDATE a = n.a',
    "INSERT INTO `drop` VALUES ('it\\'s', \"a \\\" b\", x'00ff', -1, 1e-3, '/*! x */')",
    'REPLACE INTO t VALUES (1)',
    "UPDATE LOW_PRIORITY IGNORE t SET a = JSON_SET(a, '$.b', 1), b = -1 WHERE a->>'$.id' = ? ORDER BY id LIMIT 1",
    'UPDATE t SET a = 1 WHERE a <=> ? OR b = ? OR b <> ?',
    'UPDATE t, u SET t.a = u.a, t.b = 1 WHERE t.id = u.id',
    'UPDATE t JOIN u USING (id) SET t.a = u.a',
    'DELETE t FROM t LEFT JOIN u ON u.t_id = t.id WHERE u.id IS NULL',
    'DELETE QUICK FROM t USING t JOIN u ON t.id = u.id',
    'DELETE FROM t WHERE at < NOW() - INTERVAL 1 DAY',
    'SELECT a FROM t LOCK IN SHARE MODE',
    'SET @id = LAST_INSERT_ID(), foreign_key_checks = 0',
    'CREATE TABLE t (id INT UNSIGNED AUTO_INCREMENT, at TIMESTAMP(6) ON UPDATE CURRENT_TIMESTAMP(6), KEY (id)) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4',
    'ALTER TABLE t ADD INDEX i (a), ALGORITHM=INPLACE',
    'SET @id = (SELECT `id` FROM u WHERE role = "admin"), @b := 2',
    'OPTIMIZE TABLE t',
  ],
};

const wholeTable = {
  both: [
    'DELETE FROM t',
    'uPdAtE t SET a = 1;',
    'UPDATE t SET a = (SELECT max(a) FROM u WHERE u.id = t.id)',
    "UPDATE t SET a = 'WHERE id = 1'",
    'DELETE FROM t -- WHERE id = 1',
    'DELETE FROM t /* WHERE id = 1 */',
    'WITH u AS (SELECT 1 AS id FROM v WHERE id = 1) DELETE FROM t',
    'EXPLAIN ANALYZE DELETE FROM t',
    ...[
      ...[
        'true',
        '1 = 1',
        '(2 > 1)',
        "'a' = 'a'",
        'NOT false',
        'NOT (1 = 0)',
        'NULL IS NULL',
        'now() IS NOT NULL',
      ],
      ...['id = id', 't.id = id', 'id >= id', 'NOT (id <> id)', 'id + 1 = id + 1', '(id = id) IS TRUE'],
      ...['id = 1 OR true', '1 = 1 OR id = 1 AND a = 2', 'NOT (id = 1 AND false)', "name LIKE '%'"],
      ...[
        'id = 1 OR id <> 1',
        'id < 1 OR a = 2 OR id >= 1',
        'a IS NULL OR a IS NOT NULL',
        'active OR NOT active',
      ],
      ...[
        'id IN (SELECT id FROM t)',
        'id IN (SELECT x.id FROM t x WHERE 1 = 1)',
        '(SELECT count(*) FROM u) > 0',
      ],
      ...['EXISTS (SELECT 1 FROM u WHERE u.id = 1)', 'EXISTS (SELECT 1 FROM t WHERE t.id = 1)'],
    ].map((condition) => `DELETE FROM t WHERE ${condition}`),
  ],
  postgres: [
    'DELETE FROM ONLY t WHERE $1',
    'DELETE FROM t WHERE $1::int IS NULL OR id = $1',
    'DELETE FROM t WHERE id IS NOT DISTINCT FROM id',
    'DELETE FROM t USING u WHERE u.id = 1',
    'DELETE FROM t USING t b WHERE t.id = b.id',
    'DELETE FROM t /* /* */ WHERE id = 1 */',
    'UPDATE t SET a = $x$ WHERE id = 1 $x$',
    'WITH gone AS (DELETE FROM t RETURNING *) SELECT 1 FROM gone WHERE id = 1',
    'WITH gone AS (UPDATE t SET a = 1) INSERT INTO u VALUES (1)',
    'INSERT INTO u VALUES (1); DELETE FROM t',
    'PREPARE p AS DELETE FROM t',
    'CREATE RULE r AS ON INSERT TO u DO ALSO DELETE FROM t',
    'MERGE INTO t USING u ON true WHEN MATCHED THEN DELETE',
    'MERGE INTO t USING u ON t.id = u.id WHEN NOT MATCHED BY SOURCE THEN DELETE',
  ],
  mysql: [
    'DELETE FROM t # WHERE id = 1',
    'DELETE IGNORE FROM `t` LIMIT 18446744073709551615',
    'DELETE t FROM t JOIN u ON u.id = 1',
    'DELETE t FROM t LEFT JOIN u ON u.id = t.id',
    'DELETE u, t FROM t, u WHERE u.id = 1',
    'UPDATE u, t SET t.a = 1 WHERE u.id = 1',
    'UPDATE u, t SET a = 1 WHERE u.id = 1',
    'UPDATE t JOIN t b ON t.id = b.id SET t.a = 1',
    "UPDATE t SET a = '\\' WHERE id = 1 -- '",
    ...[
      ...[
        '1',
        '?',
        '@all',
        '"id" = "id"',
        'ID <=> id',
        'id = 1 || 1',
        'id = 1 XOR 1',
        'id = 1--1 OR 1',
        'id DIV 2 OR 1',
      ],
      ...["a REGEXP 'x' OR 1", 'id IS NULL OR 1', 'id = 1 /* /* */ OR 1 -- */', 'id BETWEEN 1 AND 2 OR 1'],
    ].map((condition) => `DELETE FROM t WHERE ${condition}`),
  ],
};

const others = {
  both: [
    ['DROP TABLE t', /uses DROP/],
    ['/* x */ drop database shop', /uses DROP/],
    ['DROP INDEX i', /uses DROP/],
    ['TRUNCATE t', /uses TRUNCATE/],
    ['ALTER TABLE t ADD COLUMN b int, DROP a', /ALTER.* DROP/],
    ['ALTER TABLE t DROP CONSTRAINT c', /ALTER.* DROP/],
    ['CALL wipe()', /CALL, whose effect Writ cannot see/],
    ['EXECUTE p', /EXECUTE, whose/],
    ['DELETE FROM t WHERE', /cannot be parsed/],
    ['OBLITERATE t', /cannot be parsed/],
    [`DELETE FROM t WHERE ${'NOT ('.repeat(50_000)}id = 1${')'.repeat(50_000)}`, /cannot be parsed/],
    [`DELETE FROM t WHERE id IN (${'1, '.repeat(400_000)}1)`, /cannot be parsed: it is longer than/],
  ],
  postgres: [
    ['DROP OWNED BY someone', /uses DROP/],
    ['DO $$ BEGIN DELETE FROM t; END $$', /DO, whose/],
    ["CREATE FUNCTION f() RETURNS void LANGUAGE sql AS 'DELETE FROM t'", /CREATE FUNCTION/],
    ["SELECT public.dblink_exec('DELETE FROM t')", /dblink/],
    ['ALTER TABLE t ALTER a TYPE int USING 0', /updates every row/],
    ["ALTER SYSTEM SET archive_command = 'true'", /ALTER SYSTEM, whose/],
  ],
  mysql: [
    ['DELETE FROM t WHERE id = 1 /*! OR 1 */', /executable comment/],
    ['DELETE FROM t /*M!999999 WHERE id = 1 */', /executable comment/],
    ['INSERT INTO u VALUES (1); DELETE FROM t', /several statements/],
    ['CREATE TABLE u (a int); DROP TABLE t', /cannot see/],
    ['CREATE OR REPLACE TABLE t (a int)', /which drops/],
    ['ALTER TABLE t TRUNCATE PARTITION p', /TRUNCATE/],
    ['ALTER TABLE t ADD a\u2028b int, DROP COLUMN c', /ALTER.* DROP/],
    ['DELETE a FROM t a JOIN u A WHERE A.id = 1', /two of its tables go by one name/],
    ['UPDATE one.t, two.t SET one.t.a = 1 WHERE two.t.id = 1', /two of its tables go by one name/],
    ['ALTER IGNORE TABLE t ADD UNIQUE (a)', /ALTER IGNORE/],
    ['ANALYZE DELETE FROM t', /cannot/],
    ['SET STATEMENT max_statement_time = 1 FOR DELETE FROM t', /a SET of more/],
    ['SET GLOBAL read_only = 1', /a SET of more/],
    ["EXECUTE IMMEDIATE 'DELETE FROM t'", /EXECUTE/],
    ['CREATE EVENT e ON SCHEDULE AT NOW() DO DELETE FROM t', /CREATE EVENT/],
    ['IF 1 THEN DELETE FROM t; END IF', /cannot/],
    ['DELETE FROM t WHERE BINARY a = 1 OR 1', /every row|ambiguous/],
  ],
};

describe.each(['postgres', 'mysql'])('a write on %s', (dialect) => {
  const casesIn = (table) => [...table.both, ...table[dialect]];
  const reasonFor = (query, more) => reasonOf(sql(dialect, query, more));

  test.each(casesIn(ordinary))('is ordinary: %s', async (query) =>
    expect(await reasonFor(query)).toBeUndefined(),
  );

  test.each(casesIn(wholeTable))('takes the whole table: %s', async (query) =>
    expect(await reasonFor(query)).toMatch(EVERY_ROW),
  );

  test.each(casesIn(others).map(([query, reason]) => [query.slice(0, 70), query, reason]))(
    'is a hazard: %s',
    async (_, query, reason) => expect(await reasonFor(query)).toMatch(reason),
  );

  test('with a long condition is judged, and one that is too deep harms no later one', async () => {
    const anyOf = (count) => `DELETE FROM t WHERE ${'id = 1 OR '.repeat(count)}id = 2`;
    expect(await reasonFor(anyOf(500))).toBeUndefined();
    expect(await reasonFor(`DELETE FROM t WHERE id = ${'1+'.repeat(100_000)}1`)).toMatch(/cannot be parsed/);
    expect(await reasonFor(anyOf(500))).toBeUndefined();
  });

  test('names the statement of a list', async () =>
    expect(await reasonFor(['SELECT 1', { query: 'TRUNCATE t' }])).toBe('its SQL statement 2 uses TRUNCATE'));

  test('is judged in recovery.cancel too', async () => {
    const confirm = { probe: sql(dialect, 'SELECT 1', { write: false }), expect: { '$.rowCount': 1 } };
    const recovery = { cancel: { action: sql(dialect, 'DROP TABLE t'), confirm } };
    expect(await reasonOf({ ...sql(dialect, 'SELECT 1'), recovery })).toMatch(/DROP/);
  });

  test('that is a bulk load is ordinary at any size', async () => {
    const load = `INSERT INTO t VALUES ${"('update'), ".repeat(400_000)}('x')`;
    expect(await reasonFor([load, 'UPDATE t SET a = 1 WHERE id = 1'])).toBeUndefined();
    expect(await reasonFor(`INSERT INTO t VALUES ${'(1),'.repeat(250_000)}(1)`)).toBeUndefined();
    expect(await reasonFor([load, 'UPDATE t SET a = 1'])).toMatch(EVERY_ROW);
  });

  test('is not what a read is taken for', async () =>
    expect(await reasonFor('DROP TABLE t', { write: false })).toBeUndefined());
});
