import { type Database, now, timeIn } from './tables.js';

// To rule out a deadlock, a transaction takes these locks before any operation's row, and writes its audit
// entry last.

/**
 * `queue` is held while counting operations against quotas. `contents` is held while adding or removing
 * references to stored files, so that retention never deletes a file that has just gained one.
 */
type LockName = 'queue' | 'contents' | `${'approvals' | 'tools'} ${string}`;

/** Takes a lock until the transaction ends. An upsert that changes nothing does this on every database. */
export async function lock(db: Database, name: LockName): Promise<void> {
  await db
    .insertInto('locks')
    .values({ name })
    .onConflict((conflict) => conflict.column('name').doUpdateSet({ name }))
    .execute();
}

export function underLock<T>(
  database: Database,
  name: LockName,
  work: (db: Database) => Promise<T>,
): Promise<T> {
  return database.transaction().execute(async (db) => {
    await lock(db, name);
    return work(db);
  });
}

/**
 * Takes or renews a lock that outlasts transactions, and expires after `forMs` in case its holder dies.
 * Returns false if another holder has it. A `forMs` of 0 releases it.
 */
export async function lease(db: Database, name: string, holder: string, forMs: number): Promise<boolean> {
  const held = { holder, until: timeIn(forMs) };
  const row = await db
    .insertInto('locks')
    .values({ name, ...held })
    .onConflict((conflict) =>
      conflict
        .column('name')
        .doUpdateSet(held)
        .where((row) => row.or([row('locks.holder', '=', holder), row('locks.until', '<=', now())])),
    )
    .returning('name')
    .executeTakeFirst();
  return row !== undefined;
}
