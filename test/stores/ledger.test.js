import { randomUUID } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { openLedger } from '../../dist/stores/ledger/ledger.js';
import { openSqlite } from '../../dist/stores/ledger/sqlite.js';
import { observe } from '../../dist/stores/ledger/views.js';
import { temporaryFolder } from '../support/processes.js';

const folder = temporaryFolder('ledger');
const open = (name = 'ledger.db') => openLedger(openSqlite(join(folder, name)));
let ledger;
let transitions;
beforeAll(async () => {
  ledger = await open();
  transitions = ledger.transitions;
});
afterAll(async () => {
  await ledger.close();
  rmSync(folder, { recursive: true });
});

function admit(operationId = randomUUID(), into = ledger) {
  const names = {
    runId: 'r',
    actionType: 'shell',
    fingerprint: 'f',
    workflowId: randomUUID(),
    host: 'h',
    provider: 'p',
  };
  return into.operations.admit(
    { tenant: 'acme', operationId, identity: {}, ticket: {}, ...names },
    { a: 1 },
    ['sandbox'],
  );
}

test('of many admissions under one id, one creates the operation', async () => {
  const all = await Promise.all(Array.from({ length: 20 }, () => admit('one')));
  expect(new Set(all.map(({ workflowId }) => workflowId)).size).toBe(1);
});

test('one claim wins a round, a later claim fences it, and an armed round cannot be claimed', async () => {
  const { key } = await admit();
  expect(
    (await Promise.all([0, 0, 0].map((seen) => transitions.claim(key, seen)))).filter(Boolean),
  ).toHaveLength(1);
  expect(await transitions.claim(key, 1)).toBe(true);
  expect(await transitions.arm(key, 1, 'stale')).toBe(false);
  expect(await transitions.recordOutcome(key, 1, { effect: 'none' })).toBe(false);
  expect(await transitions.arm(key, 2, 'note')).toBe(true);
  expect(await transitions.arm(key, 2, 'again')).toBe(false);
  expect(await transitions.claim(key, 2)).toBe(false);
  expect(await ledger.operations.get(key)).toMatchObject({ round: 2, note: 'note' });
});

test('a cancel beats a later arm, also one that came before its request', async () => {
  const late = await admit();
  await ledger.operations.requestCancel('acme', late.operationId);
  await ledger.operations.requestCancel('acme', 'early');
  for (const { key } of [late, await admit('early')])
    expect(await transitions.arm(key, 0, 'note')).toBe(false);
});

test('the end comes only after saving, is written once, and comes before release', async () => {
  const { key } = await admit();
  await transitions.recordOutcome(key, 0, { effect: 'applied' });
  expect(await transitions.finish(key, 0, { status: 'completed' })).toBe(false);
  await transitions.markSaved(key, 0, { skipped: [] });
  expect(await transitions.markReleased(key)).toBe(false);
  expect(await transitions.finish(key, 0, { status: 'completed' })).toBe(true);
  expect(await transitions.finish(key, 0, { status: 'failed' })).toBe(false);
  expect(await transitions.enter(key, 'execute')).toBe(false);
  expect(observe(await ledger.operations.get(key))).toEqual({ status: 'completed' });
});

test('a host that stays away makes only an armed operation unknown, and only until it returns', async () => {
  const { key } = await admit();
  expect(await transitions.markUnknown(key)).toBe(false);
  await transitions.arm(key, 0, 'note');
  await transitions.markUnknown(key);
  expect(observe(await ledger.operations.get(key))).toMatchObject({
    status: 'unknown',
    effect: 'unknown',
    error: { code: 'host_unreachable' },
  });
  await transitions.enter(key, 'execute');
  expect(observe(await ledger.operations.get(key)).status).toBe('running');
});

test('the live tail stays bounded', async () => {
  for (let at = 0; at < 10; at++)
    await ledger.liveOutput.append('key', 'stdout', at * 2 ** 20, Buffer.alloc(2 ** 20));
  const chunks = await ledger.liveOutput.read('key', { stdout: 0, stderr: 0 });
  expect(chunks.map(({ offset }) => offset / 2 ** 20)).toEqual([6, 7, 8, 9]);
});

test('a ledger opens again as it was left, but not one from a newer release', async () => {
  const first = await open('other.db');
  const operation = await admit('kept', first);
  await first.close();
  const second = await open('other.db');
  expect(await second.operations.find('acme', 'kept')).toEqual(operation);
  await second.close();

  const db = openSqlite(join(folder, 'other.db'));
  await db
    .insertInto('kysely_migration')
    .values({ name: '9999-future', timestamp: new Date().toISOString() })
    .execute();
  await expect(openLedger(db)).rejects.toMatchObject({ code: 'state_incompatible' });
  await db.destroy();
});
