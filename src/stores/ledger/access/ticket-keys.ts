import { type Database, now, type Tables } from '../database/tables.js';

export type TicketKey = Tables['ticketKeys'];

/** The public keys of Writ's own policy service. Each gateway signs tickets with its own key. */
export class TicketKeys {
  constructor(private readonly db: Database) {}

  /** `kid` and `x` are the JWK's key id and its Ed25519 public key. */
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

  /** The keys that are not revoked. A revoked key's `x` is empty. */
  list(): Promise<TicketKey[]> {
    return this.db.selectFrom('ticketKeys').selectAll().where('x', '!=', '').orderBy('createdAt').execute();
  }

  /**
   * Retires every key, so that each gateway generates a new one. `revoke` also erases the public keys, which
   * invalidates their tickets. The rows stay, so that a gateway cannot publish an old key again.
   */
  async retireAll({ revoke = false }): Promise<void> {
    await this.db
      .updateTable('ticketKeys')
      .set({ retiredAt: now() })
      .where('retiredAt', 'is', null)
      .execute();
    if (revoke) await this.db.updateTable('ticketKeys').set({ x: '' }).execute();
  }
}
