import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { openPostgres } from '../../dist/stores/ledger/database/postgres.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { openLedger } from '../../dist/stores/ledger/ledger.js';
import { temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { postgresObstacle, startPostgres } from '../support/targets/postgres.js';

const folder = temporaryFolder('search');
afterAll(() => rmSync(folder, { recursive: true }));

describeUnless(undefined, 'SQLite', () => searchSuite(() => openSqlite(join(folder, 'ledger.db'))));

describeUnless(postgresObstacle(), 'PostgreSQL', () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
    await postgres.asAdmin('CREATE DATABASE search OWNER writ');
  });
  afterAll(() => postgres?.stop());
  searchSuite(() => openPostgres(postgres.urlAt(postgres.address, 'writ', 'search'), 2));
});

const second = (count) => new Date(Date.UTC(2026, 0, 1, 0, 0, count)).toISOString();
let lastKey = 0;

/** The row of an operation that has ended. */
function rowOf(
  tenant,
  operationId,
  createdAt,
  { summary = 'Done', subject = 'agent', scopes = [], ...more } = {},
) {
  const status = more.status ?? 'completed';
  return {
    key: (++lastKey).toString(16).padStart(24, '0'),
    tenant,
    operationId,
    runId: 'run',
    actionType: 'shell',
    fingerprint: 'f',
    workflowId: 'w',
    state: 'released',
    status,
    phase: 'release',
    round: 0,
    identity: JSON.stringify({ tenant, subject }),
    ticket: JSON.stringify({ targets: [], scopes }),
    outcome: '{}',
    observation: JSON.stringify({ status, summary, effectBasis: 'reported' }),
    createdAt,
    savedAt: createdAt,
    finishedAt: createdAt,
    releasedAt: createdAt,
    ...more,
  };
}

function searchSuite(connect) {
  let db;
  let ledger;
  const insert = (rows) => db.insertInto('operations').values(rows).execute();
  const search = (tenant, filter) => ledger.search.operations(tenant, { limit: 50, ...filter });
  const idsOf = ({ operations }) => operations.map(({ operationId }) => operationId);

  beforeAll(async () => {
    db = connect();
    ledger = await openLedger(db);
    const lostWrites = JSON.stringify([
      { method: 'POST', url: 'http://shop.test/', target: 'shop', cause: 'reset' },
    ]);
    const refund = rowOf('acme', 'refund', second(2), {
      actionType: 'capability',
      scopes: ['capability:pay_back'],
      summary: 'Sent 100% to ÉLODIE',
    });
    await insert([
      rowOf('acme', 'build', second(1), { subject: 'ci' }),
      refund,
      rowOf('acme', 'lost', second(3), { lostWrites }),
      rowOf('acme', 'doubted', second(4), { status: 'unknown' }),
      rowOf('acme', 'broken', second(5), { status: 'failed' }),
      rowOf('other', 'refund-of-another', second(3)),
    ]);
    await db.insertInto('operationTargets').values({ operationKey: refund.key, target: 'shop' }).execute();
  });
  afterAll(() => ledger.close());

  test.each([
    [{}, ['broken', 'doubted', 'lost', 'refund', 'build']],
    [{ q: 'REFUND' }, ['refund']],
    [{ q: ' élodie  pay_back ' }, ['refund']],
    [{ q: 'élodie build' }, []],
    [{ q: '%' }, ['refund']],
    [{ status: 'completed' }, ['refund', 'build']],
    [{ status: 'unknown' }, ['doubted', 'lost']],
    [{ status: 'unknown', until: second(4) }, ['lost']],
    [{ actionType: 'capability' }, ['refund']],
    [{ target: 'shop' }, ['refund']],
    [{ subject: 'ci' }, ['build']],
    [{ since: second(2), until: second(4) }, ['lost', 'refund']],
  ])('the search %j finds %j, and nothing of another tenant', async (filter, ids) => {
    const page = await search('acme', filter);
    expect(idsOf(page)).toEqual(ids);
    expect(page.next).toBeUndefined();
  });

  test('pages hold each operation once, although times are equal and new operations arrive', async () => {
    const ids = Array.from({ length: 9 }, (_, at) => `op-${at}`);
    await insert(ids.map((id) => rowOf('paged', id, second(1))));
    const pages = [];
    let cursor;
    do {
      const page = await search('paged', { limit: 3, cursor, until: second(30) });
      await insert([rowOf('paged', 'newer', second(2))]);
      pages.push(idsOf(page));
      cursor = page.next;
    } while (cursor);
    expect(pages).toHaveLength(3);
    expect(pages.flat()).toEqual(ids.toReversed());
  });

  test('a search stops early, says how far back it looked, and can go on from there', async () => {
    for (let batch = 0; batch < 21; batch++) {
      const numbers = Array.from({ length: 500 }, (_, at) => 500 * batch + at);
      await insert(numbers.map((n) => rowOf('large', n === 0 ? 'needle' : `hay-${n}`, second(n))));
    }
    let page = await search('large', { q: 'needle' });
    expect(page.operations).toEqual([]);
    expect(page.searchedBackTo >= second(500)).toBe(true);
    while (page.next) page = await search('large', { q: 'needle', cursor: page.next });
    expect(idsOf(page)).toEqual(['needle']);
    expect(page.searchedBackTo).toBeUndefined();
  });
}
