import type { Database } from './database/tables.js';

/**
 * `ticketsSince` is in seconds since the epoch: a restore sets it, to invalidate older tickets. `probedAt` is
 * written by readiness checks.
 *
 * `NAME key` lets processes check that they hold the same key. `strays of HOST` counts the host's sandboxes
 * that the ledger does not know. `workflows of HOST` is the hash of the host's workflow code.
 */
type SettingName =
  | 'installationId'
  | 'ticketsSince'
  | 'probedAt'
  | `${string} key`
  | `strays of ${string}`
  | `workflows of ${string}`;

/** Named values that all the processes of one installation share. */
export class Settings {
  constructor(private readonly db: Database) {}

  async get(name: SettingName): Promise<string | undefined> {
    return (await this.db.selectFrom('settings').select('value').where('name', '=', name).executeTakeFirst())
      ?.value;
  }

  async set(name: SettingName, value: string): Promise<void> {
    await this.db
      .insertInto('settings')
      .values({ name, value })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ value }))
      .execute();
  }

  /** Stores the proposal unless the setting has a value, and returns the value that is stored. */
  async agree(name: SettingName, proposal: string): Promise<string> {
    const { value } = await this.db
      .insertInto('settings')
      .values({ name, value: proposal })
      .onConflict((conflict) => conflict.column('name').doUpdateSet({ name }))
      .returning('value')
      .executeTakeFirstOrThrow();
    return value;
  }
}
