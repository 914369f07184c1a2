import type { Changes } from './changes.js';
import { type Database, now } from './tables.js';

const topicOf = (ticketId: string): string => `ticket ${ticketId}`;

export class Revocations {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  async add(tenant: string, ticketId: string): Promise<void> {
    await this.db
      .insertInto('revocations')
      .values({ tenant, ticketId, revokedAt: now() })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
    this.changes.announce(topicOf(ticketId));
  }

  /** True once the ticket is revoked; false if the signal aborts first. */
  watch(tenant: string, ticketId: string, signal: AbortSignal): Promise<boolean> {
    return this.changes.until(topicOf(ticketId), () => this.has(tenant, ticketId), Boolean, { signal });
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
