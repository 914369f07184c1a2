import { type Database, now, type Tables } from '../database/tables.js';

export type TicketKey = Tables['ticketKeys'];

/** The public keys of Writ's own policy service. Each gateway signs with one of its own. */
export class TicketKeys {
  constructor(private readonly db: Database) {}

  async publish(kid: string, x: string): Promise<void> {
    await this.db
      .insertInto('ticketKeys')
      .values({ kid, x, createdAt: now() })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  find(kid: string): Promise<TicketKey | undefined> {
    return this.db.selectFrom('ticketKeys').selectAll().where('kid', '=', kid).executeTakeFirst();
  }

  /** Less those that were revoked. */
  list(): Promise<TicketKey[]> {
    return this.db.selectFrom('ticketKeys').selectAll().where('x', '!=', '').orderBy('createdAt').execute();
  }

  /** Each gateway then makes a new key. A revoked one keeps its row, so that it cannot be published again. */
  async retireAll({ revoke = false }): Promise<void> {
    await this.db
      .updateTable('ticketKeys')
      .set({ retiredAt: now() })
      .where('retiredAt', 'is', null)
      .execute();
    if (revoke) await this.db.updateTable('ticketKeys').set({ x: '' }).execute();
  }
}
