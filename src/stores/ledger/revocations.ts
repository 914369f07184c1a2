import { type Database, now } from './tables.js';

export class Revocations {
  constructor(private readonly db: Database) {}

  async add(tenant: string, ticketId: string): Promise<void> {
    await this.db
      .insertInto('revocations')
      .values({ tenant, ticketId, revokedAt: now() })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  async has(tenant: string, ticketId: string): Promise<boolean> {
    const row = await this.db
      .selectFrom('revocations')
      .select('revokedAt')
      .where((revocation) => revocation.and({ tenant, ticketId }))
      .executeTakeFirst();
    return row !== undefined;
  }
}
