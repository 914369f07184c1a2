import { type Database, now } from './tables.js';

/** Remembers which calls with an Idempotency-Key are done, so that a client's retry does nothing more. */
export class ApiCalls {
  constructor(private readonly db: Database) {}

  async isDone(tenant: string, id: string): Promise<boolean> {
    const query = this.db.selectFrom('apiCalls').select('id');
    return (await query.where((row) => row.and({ tenant, id })).executeTakeFirst()) !== undefined;
  }

  markDone(tenant: string, id: string): Promise<boolean> {
    return markCallDone(this.db, tenant, id);
  }
}

/** False if it was done already. */
export async function markCallDone(db: Database, tenant: string, id: string): Promise<boolean> {
  const added = await db
    .insertInto('apiCalls')
    .values({ tenant, id, at: now() })
    .onConflict((conflict) => conflict.doNothing())
    .returning('id')
    .executeTakeFirst();
  return added !== undefined;
}
