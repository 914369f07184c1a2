import type { Database } from './database/tables.js';

/**
 * `ticketsSince` is in seconds since the epoch. A `… key` tells whether two processes hold the same one.
 * `probedAt` is what a readiness check writes.
 */
type SettingName =
  | 'installationId'
  | 'ticketsSince'
  | 'probedAt'
  | `${string} key`
  | `strays of ${string}`
  | `workflows of ${string}`;

/** What all the processes of one installation must agree on. */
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

  /** The first to propose a value wins, and everyone gets that one. */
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
