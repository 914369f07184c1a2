import { once } from 'node:events';
import { rmSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { sql } from 'kysely';
import { afterAll, expect, onTestFinished, test } from 'vitest';
import { openPostgres } from '../../dist/stores/ledger/database/postgres.js';
import { PostgresBroadcast } from '../../dist/stores/ledger/database/postgres-broadcast.js';
import { checkpointSqlite, openSqlite } from '../../dist/stores/ledger/database/sqlite.js';
import { openLedger } from '../../dist/stores/ledger/ledger.js';
import { lockSqlite } from '../crash/support/disturbances.js';
import { eventually, temporaryFolder } from '../support/processes.js';
import { describeUnless } from '../support/setups.js';
import { SmallDisk, smallDiskObstacle } from '../support/small-disk.js';
import { useServer } from '../support/targets/index.js';
import { pgBouncerObstacle, startPgBouncer } from '../support/targets/pgbouncer.js';
import { startPostgres } from '../support/targets/postgres.js';

const folder = temporaryFolder('ledger');
afterAll(() => rmSync(folder, { recursive: true }));

/** A plain statement, one that returns a row, and a transaction. */
const writesTo = (ledger, value) => [
  ledger.settings.set('ticketsSince', value),
  ledger.settings.agree(`${value} key`, value),
  ledger.revocations.add('acme', value),
];

test('while another process locks an SQLite ledger, reads go on and writes wait', async () => {
  const file = join(folder, 'locked.db');
  const ledger = await openLedger(openSqlite(file));
  await ledger.settings.set('ticketsSince', 'before');
  const unlock = lockSqlite(file);
  const writes = writesTo(ledger, 'during');
  // The lock's holder is this thread, so a write that blocked the thread could never succeed.
  await new Promise((resolve) => setTimeout(resolve, 50));
  expect(await ledger.settings.get('ticketsSince')).toBe('before');
  unlock();
  await Promise.all(writes);
  expect(await ledger.settings.get('ticketsSince')).toBe('during');
  expect(await ledger.revocations.has('acme', 'during')).toBe(true);
  await ledger.close();
});

describeUnless(smallDiskObstacle, 'an SQLite ledger on a full disk', () => {
  test('refuses each write whole, and takes writes again when there is room', async () => {
    const disk = SmallDisk.mount(join(folder, 'small'), 8);
    onTestFinished(() => disk.unmount());
    const database = openSqlite(join(disk.folder, 'ledger.db'));
    const ledger = await openLedger(database);
    await checkpointSqlite(database);
    disk.fill();
    for (const { reason } of await Promise.allSettled(writesTo(ledger, 'during')))
      expect(reason).toMatchObject({ code: 'store_unavailable', message: expect.stringContaining('full') });
    expect(await ledger.revocations.has('acme', 'during')).toBe(false);
    disk.free();
    await Promise.all(writesTo(ledger, 'after'));
    await ledger.close();

    const reopened = await openLedger(openSqlite(join(disk.folder, 'ledger.db')));
    expect(await reopened.settings.get('during key')).toBeUndefined();
    expect(await reopened.settings.get('after key')).toBe('after');
    await reopened.close();
  });
});

describeUnless(pgBouncerObstacle(), 'a PostgreSQL ledger', () => {
  const db = useServer(startPostgres);

  test('behind a pooler in transaction mode works, and leaves no setting or lock to its other clients', async () => {
    const pooler = await startPgBouncer(db, { databases: { single: 'pool_size=1' } });
    onTestFinished(() => pooler.stop());
    const ledgers = await Promise.all([1, 2, 3].map(() => openLedger(openPostgres(pooler.url, 3))));
    await Promise.all(ledgers.flatMap((ledger, at) => writesTo(ledger, `value ${at}`)));
    expect(await db.asAdmin("SELECT pid FROM pg_locks WHERE locktype = 'advisory'")).toEqual([]);

    // With one server connection, every client gets the session that the ledger has used.
    const url = pooler.urlOf('single');
    const hearer = new PostgresBroadcast(db.url);
    const heard = [];
    void hearer.listen((message) => heard.push(message));
    const ledger = await openLedger(openPostgres(url, 1), new PostgresBroadcast(url));
    await eventually(
      'an announcement',
      async () => (await ledger.revocations.add('acme', 'ticket')) && heard.length,
    );
    const settings =
      "current_setting('synchronous_commit') AS sync, current_setting('idle_in_transaction_session_timeout') AS idle";
    expect(await pooler.query(`SELECT ${settings}`, url)).toEqual([{ sync: 'on', idle: '0' }]);
    for (const one of [hearer, ledger, ...ledgers]) await one.close();
  });

  test('replaces connections that have gone silent, and lets a slow query finish', async () => {
    const sockets = [];
    const proxy = createServer((near) => {
      const far = connect(db.port, '127.0.0.1');
      for (const socket of [near, far]) sockets.push(socket.on('error', () => {}));
      near.pipe(far).pipe(near);
    });
    await once(proxy.listen(0, '127.0.0.1'), 'listening');
    const pooler = await startPgBouncer(db);
    const url = db.urlAt(`127.0.0.1:${proxy.address().port}`);
    const ledger = await openLedger(openPostgres(url, 1));
    const [hearer, teller] = [new PostgresBroadcast(url), new PostgresBroadcast(db.url)];
    const pooled = openPostgres(pooler.url, 1);
    onTestFinished(async () => {
      await Promise.all([ledger.close(), hearer.close(), teller.close(), pooled.destroy()]);
      for (const socket of sockets) socket.destroy();
      proxy.close();
      await pooler.stop();
    });
    const heard = [];
    void hearer.listen((message) => heard.push(message));
    void teller.listen(() => {});
    const hear = (topic) => eventually(topic, () => teller.send(topic) ?? heard.includes(topic));
    await hear('before');
    await ledger.revocations.add('acme', 'revoked');

    for (const socket of sockets) socket.unpipe().resume();
    await Promise.all([
      expect(ledger.settings.get('ticketsSince')).rejects.toMatchObject({
        code: 'store_unavailable',
        message: expect.stringContaining('went silent'),
      }),
      sql`SELECT pg_sleep(8)`.execute(pooled),
      hear('after'),
    ]);
    expect(await ledger.revocations.has('acme', 'revoked')).toBe(true);
  });

  test('drops a connection that can only read, as after a failover', async () => {
    await db.asAdmin('CREATE DATABASE standby OWNER writ');
    const url = db.urlAt(db.address, 'writ', 'standby');
    await (await openLedger(openPostgres(url, 1))).close();
    await db.asAdmin('ALTER DATABASE standby SET default_transaction_read_only = on');
    const database = openPostgres(url, 1);
    const write = () => database.deleteFrom('settings').execute();
    await expect(write()).rejects.toMatchObject({ code: 'store_unavailable' });
    await db.asAdmin('ALTER DATABASE standby RESET default_transaction_read_only');
    await write();
    await database.destroy();
  });
});
