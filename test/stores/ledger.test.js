import { randomUUID } from 'node:crypto';
import { readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { fenceRestored } from '../../dist/operation/recovery/after-restore.js';
import { callIdOf } from '../../dist/request/repeats.js';
import { giveUpHost } from '../../dist/scheduling/host-failover.js';
import { placeNext, placeOrEnqueue } from '../../dist/scheduling/queue.js';
import { verifyChain } from '../../dist/shared/audit.js';
import { decompress } from '../../dist/stores/ledger/database/compression.js';
import { copyLedger } from '../../dist/stores/ledger/database/copy-ledger.js';
import { migrate } from '../../dist/stores/ledger/database/migrations.js';
import { openPostgres } from '../../dist/stores/ledger/database/postgres.js';
import { PostgresBroadcast } from '../../dist/stores/ledger/database/postgres-broadcast.js';
import { openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { openLedger } from '../../dist/stores/ledger/ledger.js';
import { observe } from '../../dist/stores/ledger/operations/views.js';
import { keptTables, tablesByOperation, tablesByTenant } from '../../dist/stores/ledger/tenants/purges.js';
import { temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { postgresObstacle, startPostgres } from '../support/targets/postgres.js';

const folder = temporaryFolder('ledger');
afterAll(() => rmSync(folder, { recursive: true }));

const sqliteNamed = (name) => openSqlite(join(folder, `${name}.db`));
const times = (count, work) => Promise.all(Array.from({ length: count }, (_, at) => work(at)));

test('a document that format 0019 compressed still opens, so the dictionary is unchanged', () => {
  expect(JSON.parse(decompress('aL9to+ukq8ZvDdFNmFjkBJ+XeHh9WarCh/kzm5RqAbiyJA8='))).toEqual({
    event: 'operation.finished',
    mounts: [{ path: '/usr', writable: false }],
    summary: 'naïve 🙂',
  });
});

describeUnless(undefined, 'SQLite', () => ledgerSuite(sqliteNamed));

describeUnless(postgresObstacle(), 'PostgreSQL', () => {
  let postgres;
  beforeAll(async () => {
    postgres = await startPostgres();
  });
  afterAll(() => postgres?.stop());
  const urlOf = async (name) => {
    if ((await postgres.asAdmin('SELECT 1 FROM pg_database WHERE datname = $1', [name])).length === 0)
      await postgres.asAdmin(`CREATE DATABASE ${name} OWNER writ`);
    return postgres.urlAt(postgres.address, 'writ', name);
  };
  ledgerSuite(async (name) => openPostgres(await urlOf(name), 10));

  test('several processes may open a new ledger at once, and one hears what another announces', async () => {
    const url = await urlOf('shared');
    const ledgers = await times(3, () => openLedger(openPostgres(url, 2)));
    const [speaker, hearer] = [new PostgresBroadcast(url), new PostgresBroadcast(url)];
    const heard = [];
    void speaker.listen(() => {});
    void hearer.listen((message) => heard.push(message));
    await expect.poll(() => speaker.send("it's news") ?? heard, { timeout: 10_000 }).toContain("it's news");
    for (const one of [speaker, hearer, ...ledgers]) await one.close();
  });

  test('a server that is down gives store_unavailable, and the ledger works again when it is back', async () => {
    const ledger = await openLedger(openPostgres(await urlOf('outage'), 2));
    await ledger.settings.set('ticketsSince', '7');
    await postgres.crash();
    await expect(ledger.settings.get('ticketsSince')).rejects.toMatchObject({ code: 'store_unavailable' });
    await postgres.start();
    expect(await ledger.settings.get('ticketsSince')).toBe('7');
    await ledger.close();
  });

  test('an SQLite ledger moves only into an empty one', async () => {
    const [from, to] = [sqliteNamed('moving'), openPostgres(await urlOf('moved'), 2)];
    const [old, moved] = [await openLedger(from), await openLedger(to)];
    await old.settings.agree('installationId', 'one');
    await times(120, (at) => old.audit.append('acme', { event: 'secret.set', details: { at } }));
    expect([await copyLedger(from, to), await copyLedger(from, to)]).toEqual([true, false]);
    expect(await moved.audit.page('acme', 0)).toEqual(await old.audit.page('acme', 0));
    for (const one of [old, moved]) await one.close();
  });
});

function ledgerSuite(connect) {
  const open = async (name = 'ledger') => openLedger(await connect(name));
  let ledger;
  let transitions;
  beforeAll(async () => {
    ledger = await open();
    transitions = ledger.transitions;
  });
  afterAll(() => ledger.close());

  const finish = async (key, observation, of = ledger) =>
    of.transitions.finish(
      await of.operations.get(key),
      observation,
      { payload: '' },
      new Date().toISOString(),
    );

  function admit(operationId = randomUUID(), into = ledger, effect = undefined) {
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
      undefined,
      undefined,
      effect,
    );
  }

  test('of many admissions under one id, one creates the operation', async () => {
    const all = await Promise.all(Array.from({ length: 20 }, () => admit('one')));
    expect(new Set(all.map(({ workflowId }) => workflowId)).size).toBe(1);
  });

  test.each([
    ['key', { keyId: 'key' }],
    ['content', { windowMs: 0 }],
  ])(
    'of many admissions with one %s, one creates the operation, and every id stands for it',
    async (callId, more) => {
      const effect = { identity: { tenant: 'acme' }, inputId: 'input', callId, ...more };
      const all = await times(20, (at) => admit(`${callId}-${at}`, ledger, effect));
      const found = await times(20, (at) => ledger.operations.find('acme', `${callId}-${at}`));
      expect(new Set([...all, ...found].map(({ key }) => key)).size).toBe(1);
    },
  );

  test('a console link logs in once, and its session ends with its token', async () => {
    const { tokens, consoleSessions } = ledger;
    const { token, tokenId } = await tokens.create({ tenant: 'acme', role: 'owner' }, 'approver');
    const link = await consoleSessions.createLink(await tokens.find(token));
    const sessions = (await times(8, () => consoleSessions.logInByLink(link.secret))).filter(Boolean);
    expect(sessions).toHaveLength(1);
    expect(await consoleSessions.find(sessions[0].secret)).toMatchObject({ tenant: 'acme', tokenId });
    await tokens.revoke('acme', tokenId);
    expect(await consoleSessions.find(sessions[0].secret)).toBeUndefined();
  });

  test('a changed tool is held back until its exact definition is accepted', async () => {
    const { toolPins } = ledger;
    const owner = { tenant: 'acme', target: 'desk' };
    const tool = (name, description) => ({ name, description, inputSchema: { type: 'object' } });
    await times(4, () => toolPins.record(owner, [tool('open', 'old'), tool('gone')]));
    await times(4, () => toolPins.record(owner, [tool('open', 'new')]));
    const [{ pinned, held }, ...others] = await toolPins.list(owner);
    expect([pinned.definition.description, held.definition.description, others]).toEqual(['old', 'new', []]);
    await expect(toolPins.accept(owner, { open: 'other' })).rejects.toMatchObject({ code: 'tool_changed' });
    await toolPins.accept(owner, { open: held.pin });
    expect(await toolPins.find(owner, 'open')).toMatchObject({ pinned: held, held: undefined });
  });

  test('an approval answers its call under any id until it is used, and a denial until it is lifted', async () => {
    const { approvals } = ledger;
    const by = { tokenId: 'abc', role: 'approver' };
    const ask = (callId, isSameRequest = () => true) =>
      approvals.findOrOpen(
        {
          operationId: randomUUID(),
          actionType: 'capability',
          identity: { tenant: 'acme', subject: 'agent' },
          requestedBy: by,
          fingerprint: 'f',
          callId,
          summary: { action: 'refund', input: 'amount=1' },
          plan: 'p',
          grant: {},
          reasons: [],
          expiresAt: new Date(Date.now() + 600_000).toISOString(),
          request: {},
        },
        100,
        isSameRequest,
      );
    const [first, ...others] = await times(8, () => ask('refund'));
    const { approvalId, operationId } = first;
    expect(others.map((one) => one.approvalId)).toEqual(Array(7).fill(approvalId));
    expect((await ask('another call')).approvalId).not.toBe(approvalId);
    expect(await approvals.list('acme', { all: true, operationId, limit: 10 })).toMatchObject([
      { approvalId, summary: first.summary },
    ]);

    await approvals.decide(first, ['pending'], 'approved', { by });
    expect(await ask('refund')).toMatchObject({ approvalId, state: 'approved' });
    await admit(operationId);
    const second = await ask('refund');
    expect(second.state).toBe('pending');

    await approvals.decide(second, ['pending'], 'denied', { by, holdsForMs: 600_000 });
    expect(await ask('refund', () => false)).toMatchObject({
      approvalId: second.approvalId,
      state: 'denied',
    });
    await approvals.lift(second, by);
    expect((await ask('refund')).state).toBe('pending');
  });

  test('a memory image is kept for as long as its snapshot, whatever its own age', async () => {
    const stored = { mode: '0600', bytes: 1, mime: 'x', scan: 'unscanned', findings: [], createdAt: '2000' };
    const add = (uri, origin, path) =>
      ledger.artifacts.add('memo', null, [{ ...stored, uri, origin, path, sha256: uri }]);
    for (const name of ['needed', 'old']) {
      await add(name, 'snapshot', 'snapshot.tar');
      await add(`${name} image`, 'memory', name);
    }
    await ledger.retention.expireUploads('2001', ['needed']);
    const isKept = async (uri) => (await ledger.artifacts.find('memo', uri)) !== undefined;
    expect([await isKept('needed image'), await isKept('old image')]).toEqual([true, false]);
    expect((await ledger.exporter.page('memo', 'artifacts')).items).toMatchObject([{ uri: 'needed' }]);
  });

  test('a restored process gets one operation, and its inherited write blocks no other', async () => {
    const opener = { ...(await admit()), identity: { subject: 'agent' }, environmentKey: randomUUID() };
    const write = { id: 'w', target: 'shop', endpoint: 'inherited', body: 'b', method: 'POST', url: 'url' };
    const report = { running: true, processes: [] };
    const saved = { name: 'p', report, startedBy: 'web', from: opener, writes: [write] };
    const add = () => ledger.carriedProcesses.add(opener, saved, {});
    const copy = await ledger.operations.get(await add());
    expect(await add()).toBe(copy.key);
    expect(observe(copy)).toMatchObject({ status: 'unknown', background: report });
    const blocking = async (sender) => (await ledger.writes.findMatchingOpenWrites(sender, write)).length;
    expect([await blocking(copy), await blocking(opener)]).toEqual([1, 0]);

    await transitions.recordBackgroundEnd(copy.key, {
      name: 'p',
      report: { running: false, stoppedFor: 'paused' },
    });
    await transitions.releaseBackgroundProcess(copy.key);
    const isCancelled = () => ledger.carriedProcesses.wasCancelledInPause({ from: copy }, false);
    expect(await isCancelled()).toBe(false);
    await ledger.operations.requestCancel('acme', copy.operationId);
    expect(await isCancelled()).toBe(true);

    // A cancel that comes while the pause is still saving ends the process as `cancelled`.
    const early = await admit();
    await ledger.operations.requestCancel('acme', early.operationId);
    const isDropped = (isImageOfPause) =>
      ledger.carriedProcesses.wasCancelledInPause({ from: early }, isImageOfPause);
    expect([await isDropped(true), await isDropped(false)]).toEqual([true, false]);
  });

  test("an operation's list of lost writes misses none that are lost at once", async () => {
    const operation = { ...(await admit()), identity: { subject: 'agent' } };
    const write = { target: 'shop', endpoint: 'endpoint', method: 'POST', url: 'url' };
    await times(8, async (at) => {
      await ledger.writes.add(operation, { ...write, id: `${at}`, body: `${at}` });
      await ledger.writes.markLost(operation.key, `${at}`, 'no answer came');
    });
    expect((await ledger.operations.get(operation.key)).lostWrites).toHaveLength(8);
    const like = (body) =>
      ledger.writes.findMatchingOpenWrites({ tenant: 'acme', key: 'other' }, { ...write, body });
    expect([(await like('3')).length, await like('other'), (await like(undefined)).length]).toEqual([
      1,
      [],
      8,
    ]);
  });

  test('rows that format 0007 wrote open whole, get a basis and undoneBy, and can be resolved', async () => {
    const rows = JSON.parse(readFileSync(new URL('ledger-0007.json', import.meta.url), 'utf8'));
    const db = await connect('released');
    await migrate(db, '0007-telemetry');
    for (const [table, values] of Object.entries(rows)) await db.insertInto(table).values(values).execute();
    const upgraded = await openLedger(db);
    const named = (id) => upgraded.operations.find('local', id);
    const added = {
      undone: { effectBasis: 'reported', undoneBy: 'undone.undo' },
      'undone.undo': { effectBasis: 'reported' },
      verified: { effectBasis: 'observed' },
      refused: { effectBasis: 'reported' },
      resolved: { effectBasis: 'stated' },
      lost: { effectBasis: 'reported' },
      called: { effectBasis: 'reported' },
    };
    expect(rows.operations).toHaveLength(7);
    for (const { operationId, observation } of rows.operations)
      expect(observe(await named(operationId))).toEqual({
        ...JSON.parse(observation),
        ...added[operationId],
      });
    const identity = { tenant: 'local', subject: 'mcp' };
    const callId = callIdOf(identity, { name: 'order', input: { ref: 'called' } });
    expect((await upgraded.operations.findOriginal({ identity, callId, windowMs: 0 })).operationId).toBe(
      'called',
    );
    for (const id of ['refused', 'lost']) {
      await upgraded.doubts.resolve(await named(id), { effect: 'applied', reason: 'seen' }, 'admin');
      expect(observe(await named(id))).toMatchObject({ effect: 'applied', effectBasis: 'stated' });
    }
    await upgraded.close();
  });

  test('receipts and audit entries read the same, whether stored compressed or plain as in format 0007', async () => {
    const db = await connect('documents');
    const own = await openLedger(db);
    const { key, operationId } = await admit(undefined, own);
    await own.transitions.recordOutcome(key, 0, { effect: 'applied' });
    await own.transitions.markSaved(key, 0, { skipped: [] });
    const payload = Buffer.from(JSON.stringify({ summary: 'two\nlines, naïve 🙂' })).toString('base64');
    const receipt = { payloadType: 'type', payload, signatures: [{ keyid: 'k', sig: 's' }] };
    const operation = await own.operations.get(key);
    await own.transitions.finish(operation, { status: 'completed' }, receipt, new Date().toISOString());
    const { items } = await own.audit.page('acme', 0, operationId);
    expect(items.map(({ entry }) => entry.event)).toEqual(['operation.admitted', 'operation.finished']);
    expect(await own.audit.receiptOf(key)).toEqual(receipt);

    const storeEntry = (entry) =>
      db.updateTable('auditEntries').set({ entry }).where('sequence', '=', 1).execute();
    const verify = () => verifyChain(own.audit.linesAfter('acme', 0), { tenant: 'acme', keys: [] });
    await db
      .updateTable('receipts')
      .set({ envelope: JSON.stringify(receipt) })
      .execute();
    const { entry } = await db
      .selectFrom('auditEntries')
      .select('entry')
      .where('sequence', '=', 1)
      .executeTakeFirst();
    expect(entry).not.toContain('operation.admitted');
    await storeEntry(JSON.stringify(items[0].entry));
    expect(await own.audit.receiptOf(key)).toEqual(receipt);
    expect((await own.audit.page('acme', 0)).items).toEqual(items);
    expect(await verify()).toMatchObject({ entries: 2 });

    await storeEntry(entry.slice(0, -8));
    await expect(verify()).rejects.toMatchObject({ code: 'verification_failed' });
    await own.close();
  });

  const longAgo = '2026-01-01T00:00:00.000Z';
  const sent = { armedAt: longAgo, note: '"token"' };
  const answered = { ...sent, outcome: '{"effect":"applied"}' };
  const doubted = { ...sent, outcome: '{"effect":"unknown"}', recovery: '{"sends":[]}', doubtedAt: longAgo };
  const finished = { ...answered, savedAt: longAgo, finishedAt: longAgo, observation: '{}' };
  const queued = { host: '', provider: '', seat: 'waiting' };
  /** Each kind of row that earlier formats could hold: its state now, and its columns then. */
  const earlierRows = {
    queued: ['pending', { ...queued, wants: '{"provider":"","asked":{"host":"h","provider":""}}' }],
    placed: ['pending', { seat: 'taken', wants: '{"provider":"p"}' }],
    repeatable: ['started', { armedAt: longAgo, note: 'null' }],
    sent: ['sent', sent],
    hostAway: ['sent', { ...sent, status: 'unknown' }],
    cancelledInQueue: ['answered', { ...queued, outcome: '{"effect":"none"}', cancelRequestedAt: longAgo }],
    answered: ['answered', answered],
    saved: ['saved', { ...answered, savedAt: longAgo }],
    doubted: ['in_doubt', doubted],
    reassigned: ['in_doubt', { ...doubted, ...queued, seat: 'urgent', wants: '{"provider":""}' }],
    restoredUnstarted: ['in_doubt', { ...doubted, armedAt: null, note: null }],
    doubtedAndSaved: ['in_doubt_saved', { ...doubted, savedAt: longAgo, status: 'unknown' }],
    resolved: ['saved', { ...doubted, doubtedAt: null, savedAt: longAgo }],
    startedOver: ['pending', { recovery: '{"sends":[]}', saving: '{"skipped":[]}' }],
    finished: ['finished', finished],
    background: [
      'released',
      { ...finished, releasedAt: longAgo, resident: '{"name":"n"}', residentSince: longAgo },
    ],
    expired: ['expired', { ...finished, outcome: null, note: null, releasedAt: longAgo, expiredAt: longAgo }],
  };

  async function upgradeFrom(format, name) {
    const db = await connect(name);
    await migrate(db, format);
    const texts = ['tenant', 'runId', 'actionType', 'fingerprint', 'workflowId'].map((column) => [
      column,
      'x',
    ]);
    const usual = { ...Object.fromEntries(texts), identity: '{}', ticket: '{}', host: 'h', provider: 'p' };
    const begun = { status: 'running', phase: 'admit', round: 1, createdAt: longAgo };
    for (const [key, [, columns]] of Object.entries(earlierRows))
      await db
        .insertInto('operations')
        .values({ key, operationId: key, ...usual, ...begun, ...columns })
        .execute();
    return { db, upgraded: await openLedger(db) };
  }

  test.each(['0007-telemetry', '0009-loss-time'])(
    'each row of format %s gets its state, and what was sent cannot be started again',
    async (format) => {
      const { upgraded } = await upgradeFrom(format, `states${format.slice(0, 4)}`);
      const get = (key) => upgraded.operations.get(key);
      for (const [key, [state]] of Object.entries(earlierRows))
        expect((await get(key)).state, key).toBe(state);
      const { host, provider, slot, requirements } = await get('queued');
      expect([host, provider, slot]).toEqual([undefined, undefined, 'waiting']);
      expect(requirements).toEqual({ asked: { host: 'h' } });
      expect((await get('reassigned')).requirements).toEqual({});
      expect(await get('placed')).toMatchObject({
        host: 'h',
        provider: 'p',
        requirements: { provider: 'p' },
      });
      expect(await get('sent')).toMatchObject({ startedAt: longAgo, recoveryToken: 'token', round: 1 });
      expect(await upgraded.operations.withBackgroundProcesses()).toMatchObject([
        { key: 'background', backgroundProcess: { name: 'n' } },
      ]);
      const startable = [];
      for (const key of Object.keys(earlierRows))
        if (await upgraded.transitions.start(key, 1, 'again')) startable.push(key);
      expect(startable).toEqual(['queued', 'placed', 'repeatable', 'startedOver']);
      await upgraded.close();
    },
  );

  test('an operation that format 0007 left in any state goes on to its release', async () => {
    const { upgraded } = await upgradeFrom('0007-telemetry', 'resumed');
    const { operations, doubts, transitions: steps } = upgraded;
    const outcome = { effect: 'applied' };
    const resolve = (operation) => doubts.close(operation, outcome, operation.recovery, { by: 'lookup' });
    const nextStep = {
      pending: ({ key, round }) => steps.start(key, round, null),
      started: ({ key, round }) => steps.start(key, round, 'token'),
      sent: ({ key, round }) => steps.recordOutcome(key, round, outcome),
      in_doubt: resolve,
      in_doubt_saved: resolve,
      answered: ({ key, round }) => steps.markSaved(key, round, { skipped: [] }),
      saved: ({ key }) => finish(key, { status: 'completed' }, upgraded),
      finished: ({ key }) => steps.markReleased(key),
    };
    for (const { key } of await operations.unreleased())
      for (let row = await operations.get(key); row.state !== 'released'; row = await operations.get(key))
        expect(await nextStep[row.state](row), `${key}, in the state ${row.state}`).toBe(true);
    expect(await operations.unreleased()).toEqual([]);
    await upgraded.close();
  });

  test('restoring a backup of format 0007 puts in doubt exactly the operations that had no final answer', async () => {
    const { db, upgraded } = await upgradeFrom('0007-telemetry', 'restored');
    const inFlight = Object.keys(earlierRows).filter((key) =>
      ['pending', 'started', 'sent', 'in_doubt', 'in_doubt_saved'].includes(earlierRows[key][0]),
    );
    const { unknown } = await fenceRestored(db, upgraded, longAgo, () => true);
    expect(unknown.sort()).toEqual(inFlight.sort());
    for (const key of inFlight) {
      const { state, round, recovery } = await upgraded.operations.get(key);
      expect([state, recovery.isRestored], key).toEqual([expect.stringMatching(/^in_doubt/), true]);
      expect(await upgraded.transitions.start(key, round, 'again'), key).toBe(false);
    }
    await upgraded.close();
  });

  test('a process of an earlier release cannot move an operation in an upgraded ledger', async () => {
    const { db, upgraded } = await upgradeFrom('0007-telemetry', 'mixed');
    const earlierWrites = [
      ['placed', sent],
      ['sent', { outcome: '{}' }],
      ['answered', { savedAt: longAgo }],
      ['doubted', { doubtedAt: null }],
      ['finished', { releasedAt: longAgo }],
      ['finished', { host: '' }],
    ];
    for (const [key, columns] of earlierWrites)
      await expect(
        db.updateTable('operations').set(columns).where('key', '=', key).execute(),
      ).rejects.toThrow(/check constraint|column/i);
    await upgraded.close();
  });

  test('a doubt keeps what was saved, unless its resolution brings output', async () => {
    const ends = [];
    for (const outcome of [{ effect: 'applied' }, { effect: 'applied', answers: ['body'] }]) {
      const { key } = await admit();
      await transitions.start(key, 0, 'token');
      await ledger.doubts.open({ key, round: 0 }, { effect: 'unknown' }, { sends: [] });
      await transitions.markSaved(key, 0, { skipped: [] });
      expect(await finish(key, { status: 'completed' })).toBe(false);
      await ledger.doubts.close({ key, round: 0 }, outcome, { sends: [] }, { by: 'lookup' });
      ends.push((await ledger.operations.get(key)).state);
    }
    expect(ends).toEqual(['saved', 'answered']);
  });

  test('one claim wins a round, a later claim fences it, and a started round cannot be claimed', async () => {
    const { key } = await admit();
    expect(
      (await Promise.all([0, 0, 0].map((seen) => transitions.claim(key, seen)))).filter(Boolean),
    ).toHaveLength(1);
    expect(await transitions.claim(key, 1)).toBe(true);
    expect(await transitions.start(key, 1, 'stale')).toBe(false);
    expect(await transitions.recordOutcome(key, 1, { effect: 'none' })).toBe(false);
    expect(await transitions.start(key, 2, 'note')).toBe(true);
    expect(await transitions.start(key, 2, 'again')).toBe(false);
    expect(await transitions.claim(key, 2)).toBe(false);
    expect(await ledger.operations.get(key)).toMatchObject({ round: 2, recoveryToken: 'note' });
  });

  test('a cancel beats a later start, also one that came before its request', async () => {
    const late = await admit();
    await ledger.operations.requestCancel('acme', late.operationId);
    await ledger.operations.requestCancel('acme', 'early');
    for (const { key } of [late, await admit('early')])
      expect(await transitions.start(key, 0, 'note')).toBe(false);
  });

  test('the end comes only after saving, is written once, and comes before release', async () => {
    const { key } = await admit();
    await transitions.recordOutcome(key, 0, { effect: 'applied' });
    expect(await finish(key, { status: 'completed' })).toBe(false);
    await transitions.markSaved(key, 0, { skipped: [] });
    expect(await transitions.markReleased(key)).toBe(false);
    expect(await finish(key, { status: 'completed' })).toBe(true);
    expect(await finish(key, { status: 'failed' })).toBe(false);
    expect(await transitions.enter(key, 'execute')).toBe(false);
    expect(observe(await ledger.operations.get(key)).status).toBe('completed');
  });

  test('a host that stays away makes only a started operation unknown, and only until it returns', async () => {
    const { key } = await admit();
    expect(await transitions.markUnknown(key)).toBe(false);
    await transitions.start(key, 0, 'note');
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
    const first = await open('other');
    const operation = await admit('kept', first);
    await first.close();
    const second = await open('other');
    expect(await second.operations.find('acme', 'kept')).toEqual(operation);
    await second.close();

    const db = await connect('other');
    await db
      .insertInto('kysely_migration')
      .values({ name: '9999-future', timestamp: new Date().toISOString() })
      .execute();
    await expect(openLedger(db)).rejects.toMatchObject({ code: 'state_incompatible' });
    await db.destroy();
  });

  test('a purge has a rule for every table', async () => {
    const db = await connect('ledger');
    const names = (await db.introspection.getTables()).map(({ name }) => name);
    await db.destroy();
    expect(names.sort()).toEqual([...tablesByOperation, ...tablesByTenant, ...keptTables].sort());
  });

  test('NUL and other odd text survive in data, and break no message or lookup', async () => {
    const { key } = await admit('odd é 😀 \'"%');
    const outcome = { effect: 'applied', result: { text: 'a\0b' } };
    await transitions.reportProgress(key, 'a\0b');
    await transitions.recordOutcome(key, 0, outcome);
    expect((await ledger.operations.find('acme', 'odd é 😀 \'"%')).outcome).toEqual(outcome);
    expect(await ledger.operations.find('acme', 'no\0such')).toBeUndefined();
  });

  test('entries that are appended at once form one chain', async () => {
    await times(60, (at) => ledger.audit.append('busy', { event: 'secret.set', details: { at } }));
    const report = await verifyChain(ledger.audit.linesAfter('busy', 0), { tenant: 'busy', keys: [] });
    expect(report).toMatchObject({ entries: 60, ...(await ledger.audit.headOf('busy')) });
  });

  test('templates that are added at once get a version each', async () => {
    const template = { tenant: 'acme', name: 't', snapshot: 's', env: {}, manifest: {} };
    const added = await times(8, (at) => ledger.templates.add({ ...template, operationKey: `k${at}` }));
    expect(added.map(({ version }) => version).sort()).toEqual([1, 2, 3, 4, 5, 6, 7, 8]);
  });

  const quotas = { tenant: { running: 3, queued: 5, environments: 1 }, run: {}, tenants: {} };
  const host = (id, slots) => ({ id, name: id, slots, offers: [], isLowOnDisk: false, startedAt: 'then' });
  const enqueue = (into, tenant) =>
    into.operations.admit(
      {
        tenant,
        operationId: randomUUID(),
        identity: {},
        ticket: { jti: 't' },
        runId: 'r',
        actionType: 'http',
        fingerprint: 'f',
        workflowId: 'w',
        requirements: {},
      },
      {},
      ['shop'],
      undefined,
      async (db) =>
        placeOrEnqueue(await into.queue.lockIn(db), quotas, { tenant, runId: 'r', requirements: {} }),
    );
  const placeNow = (of) => placeNext(of, quotas, AbortSignal.timeout(1500));

  test('admissions that race never pass a quota, and a free place goes to the tenant that has the fewest', async () => {
    const own = await open('queue');
    await own.hosts.register(host('h', 3));
    const flood = await times(12, () => enqueue(own, 'flood').catch((error) => error));
    expect(flood.map(({ slot, code }) => slot ?? code).sort()).toEqual([
      ...Array(4).fill('quota_exceeded'),
      ...Array(3).fill('taken'),
      ...Array(5).fill('waiting'),
    ]);
    const quiet = await enqueue(own, 'quiet');
    expect(await placeNow(own)).toEqual([]);

    const { key } = flood.find(({ slot }) => slot === 'taken');
    await own.transitions.recordOutcome(key, 0, { effect: 'none' });
    await own.transitions.markSaved(key, 0, { skipped: [] });
    await finish(key, { status: 'completed' }, own);
    expect((await times(3, () => placeNow(own))).flat()).toMatchObject([{ key: quiet.key, host: 'h' }]);
    await own.close();
  });

  test('a silent host is fenced off what it had not begun, and what it had begun is never placed as new', async () => {
    const own = await open('loss');
    await own.hosts.register(host('frozen', 3));
    const [unsent, sent] = [await enqueue(own, 'acme'), await enqueue(own, 'acme')];
    await own.transitions.start(sent.key, 0, 'note');
    await own.hosts.mark(await own.hosts.find('frozen'), 'lost');
    await giveUpHost(own, 'frozen');
    await own.hosts.register(host('other', 3));
    await placeNow(own);

    await expect(own.fencedTo(unsent).transitions.start(unsent.key, 1, 'late')).rejects.toThrow('no longer');
    await expect(own.fencedTo(sent).transitions.enter(sent.key, 'persist')).rejects.toThrow('no longer');
    expect(await own.hosts.heartbeat(host('frozen', 3))).toBe(false);
    expect(await own.operations.get(unsent.key)).toMatchObject({ host: 'other', round: 1 });
    expect(await own.operations.get(sent.key)).toMatchObject({
      host: 'other',
      outcome: { effect: 'unknown' },
      recovery: { silentSender: 'frozen' },
    });
    expect(await own.transitions.claim(sent.key, 0)).toBe(false);
    await own.close();
  });
}
