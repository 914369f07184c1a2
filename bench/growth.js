import { statSync } from 'node:fs';
import { join } from 'node:path';
import Libsql from 'libsql';
import pLimit from 'p-limit';
import { truncateWriteAheadLog } from '../dist/stores/sqlite-copy.js';
import { shell } from '../test/support/stack.js';
import { amount, byTurns, median, must, ratio, statusMb, timeOf } from './measure.js';

const LEDGER_ROWS = 1_000_000;
const GROWTH_OPERATIONS = 1000;

/** Copies the rows of the stopped stack's one operation in every table, under new keys and a second apart. */
export function fill(stack, count) {
  const ledger = new Libsql(join(stack.home, 'ledger.db'));
  // With no journal and a large cache, 6 GB are written once.
  ledger.exec('PRAGMA journal_mode = OFF; PRAGMA cache_size = -1000000');
  const key = 'keys.key';
  const fresh = {
    operations: {
      key,
      operationId: key,
      runId: key,
      ticketId: key,
      placedAt: `'2026-01-01T00:00:00.000Z'`,
      createdAt: `strftime('%Y-%m-%dT%H:%M:%fZ', '2026-01-01', keys.n || ' seconds')`,
    },
    operationIds: { operationId: key, operationKey: key },
    auditEntries: { operationId: key, sequence: '-(10 * keys.n + sequence)' },
    ...Object.fromEntries(
      ['requests', 'phases', 'operationTargets', 'receipts'].map((table) => [table, { operationKey: key }]),
    ),
    submissions: { id: key },
  };
  ledger.exec(`CREATE TEMP TABLE keys AS WITH RECURSIVE counted(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < ${count})
    SELECT n, lower(hex(randomblob(12))) AS key FROM counted`);
  for (const [table, values] of Object.entries(fresh)) {
    const columns = ledger
      .prepare(`PRAGMA table_info(${table})`)
      .all()
      .map(({ name }) => values[name] ?? `one."${name}"`);
    ledger.exec(`INSERT INTO ${table} SELECT ${columns} FROM ${table} AS one, keys`);
  }
  ledger.exec('PRAGMA journal_mode = WAL');
  ledger.close();
}

export async function ledgerSize({ startStack }) {
  const empty = await startStack();
  const full = await startStack();
  for (const stack of [empty, full]) {
    await timeOf(stack, shell('true'));
    await stack.cli(['down']);
    if (stack === full) fill(full, LEDGER_ROWS);
    await stack.up();
  }
  const times = await byTurns(
    { empty: () => timeOf(empty, shell('true')), full: () => timeOf(full, shell('true')) },
    { rounds: 60, warmUps: 10 },
  );
  return [
    ratio(
      'A fresh sandbox with 1,000,000 operations in the ledger, against none',
      median(times.full),
      median(times.empty),
      'ms',
      { atMost: 1.2 },
    ),
  ];
}

/** Operations run 16 at once, which fills the ledger's pages worse than one at a time. */
export async function ledgerGrowth({ startStack }) {
  const stack = await startStack();
  const ledger = join(stack.home, 'ledger.db');
  async function bytesAfter(count) {
    await pLimit(16).map(Array(count).fill(), () => timeOf(stack, shell('true')));
    truncateWriteAheadLog(ledger);
    return statSync(ledger).size;
  }
  const before = await bytesAfter(100);
  const grownKb = ((await bytesAfter(GROWTH_OPERATIONS)) - before) / 1000;
  return [amount("The ledger's growth for each operation", grownKb / GROWTH_OPERATIONS, 'kB', { atMost: 6 })];
}

/** The median of the worker's resident memory over the hundred operations before each mark, so that no one collection decides it. */
export async function memoryGrowth({ startStack }) {
  const stack = await startStack();
  const sizes = [];
  await pLimit(8).map(Array(10_000).fill(), async () => {
    await must(stack, shell('true'));
    sizes.push(statusMb(stack.status.pids.worker, 'VmRSS'));
  });
  const [early, late] = [1000, 10_000].map((mark) => median(sizes.slice(mark - 100, mark)));
  return [
    ratio("The worker's memory after 10,000 operations, against 1,000", late, early, 'MB', { atMost: 1.2 }),
  ];
}
