import { randomUUID } from 'node:crypto';
import { poll } from '../../../shared/poll.js';
import { lease } from '../database/locks.js';
import { type Database, now } from '../database/tables.js';

/** The lock's lifetime. If a gateway dies during a call, the next call waits at most this long. */
const LEASE_MS = 30_000;

/**
 * Remembers which HTTP API calls with an Idempotency-Key are done, so that a client's retry repeats nothing.
 */
export class ApiCalls {
  constructor(private readonly db: Database) {}

  /** Does the work unless it is already done. A concurrent retry, on any gateway, waits for the first try. */
  async once(tenant: string, id: string, work: () => Promise<void>): Promise<void> {
    const holder = randomUUID();
    await poll(() => lease(this.db, 'api calls', holder, LEASE_MS));
    try {
      const done = this.db.selectFrom('apiCalls').select('id');
      if (await done.where((row) => row.and({ tenant, id })).executeTakeFirst()) return;
      await work();
      // Marked last: a crash may then do the work twice, but never reports work that was not done.
      await markCallDone(this.db, tenant, id);
    } finally {
      await lease(this.db, 'api calls', holder, 0);
    }
  }
}

/** Returns false if the call was already marked. */
export async function markCallDone(db: Database, tenant: string, id: string): Promise<boolean> {
  const added = await db
    .insertInto('apiCalls')
    .values({ tenant, id, at: now() })
    .onConflict((conflict) => conflict.doNothing())
    .returning('id')
    .executeTakeFirst();
  return added !== undefined;
}
