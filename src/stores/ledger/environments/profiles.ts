import { randomBytes } from 'node:crypto';
import { WritError } from '../../../shared/errors.js';
import type { ProfileAddress, ProfileListing } from '../../../shared/profile.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { UNANSWERED } from '../operations/states.js';
import { LIVE } from './persistent-environment.js';

export type Profile = Tables['profiles'];

const keyOf = ({ tenant, name, user = '' }: ProfileAddress): Pick<Profile, 'tenant' | 'userId' | 'name'> => ({
  tenant,
  name,
  userId: user,
});

const newGenerationColumns = (expiresAt: string) => ({
  generation: randomBytes(8).toString('hex'),
  updatedAt: now(),
  expiresAt,
  revokedAt: null,
});

function stateOf({
  revokedAt,
  expiresAt,
}: Pick<Profile, 'revokedAt' | 'expiresAt'>): ProfileListing['state'] {
  if (revokedAt) return 'revoked';
  return expiresAt <= now() ? 'expired' : 'active';
}

export const noSuchProfile = (
  { name, user }: ProfileAddress,
  code: 'not_found' | 'profile_unavailable' = 'not_found',
): WritError =>
  new WritError(
    code,
    `There is no profile ${name}${user ? ` of user ${user}` : ''}. \`writ profile ls\` lists them, with their users.`,
  );

/** Saved browser logins, stored encrypted. Only one sandbox at a time may write each profile. */
export class Profiles {
  constructor(private readonly db: Database) {}

  /** Returns undefined if the profile does not exist. Throws if it has expired or was revoked. */
  async findUsable(address: ProfileAddress): Promise<Profile | undefined> {
    const row = await this.db
      .selectFrom('profiles')
      .selectAll()
      .where((row) => row.and(keyOf(address)))
      .executeTakeFirst();
    if (!row || stateOf(row) === 'active') return row;
    throw new WritError(
      'profile_unavailable',
      `The profile ${row.name} is ${stateOf(row)}. Replace it with \`writ profile import\`, or remove it with \`writ profile rm\` and log in again.`,
    );
  }

  /**
   * Locks the profile for writing by the sandbox whose id is `holder`. A missing profile is created empty, to
   * last until `expiresAt`.
   */
  async lockForWriting(address: ProfileAddress, holder: string, expiresAt: string): Promise<Profile> {
    for (;;) {
      const row = await this.findUsable(address);
      if (row?.holder === holder) return row;
      if (row && (await this.#isHeld(row.holder)))
        throw new WritError(
          'profile_in_use',
          `Another environment writes the profile ${row.name}. Wait for it to end, or mount it readOnly.`,
        );
      await this.db
        .insertInto('profiles')
        .values({ ...keyOf(address), ...newGenerationColumns(expiresAt), holder })
        .onConflict((conflict) =>
          conflict
            .columns(['tenant', 'userId', 'name'])
            .doUpdateSet({ holder })
            .where('profiles.holder', row?.holder ? '=' : 'is', row?.holder ?? null),
        )
        .execute();
    }
  }

  /** Changes nothing once the profile was revoked, replaced, or taken by another sandbox. */
  async save({ tenant, userId, name, generation, holder }: Profile, sealed: string): Promise<void> {
    await this.db
      .updateTable('profiles')
      .set({ sealed, updatedAt: now() })
      .where((row) => row.and({ tenant, userId, name, generation, holder }))
      .where('revokedAt', 'is', null)
      .execute();
  }

  /**
   * Stores an imported login under a new `generation`, so that a browser with the old login cannot save over
   * it.
   */
  async replace(address: ProfileAddress, sealed: string, expiresAt: string): Promise<void> {
    const content = { ...newGenerationColumns(expiresAt), sealed };
    await this.db
      .insertInto('profiles')
      .values({ ...keyOf(address), ...content })
      .onConflict((conflict) => conflict.columns(['tenant', 'userId', 'name']).doUpdateSet(content))
      .execute();
  }

  /** Deletes the profile's content. The row stays, so that requests that name the profile are refused. */
  async revoke(address: ProfileAddress): Promise<void> {
    const query = this.db.updateTable('profiles').set({ sealed: null, revokedAt: now(), updatedAt: now() });
    const { numUpdatedRows } = await query.where((row) => row.and(keyOf(address))).executeTakeFirst();
    if (numUpdatedRows === 0n) throw noSuchProfile(address);
  }

  async remove(address: ProfileAddress): Promise<void> {
    const { numDeletedRows } = await this.db
      .deleteFrom('profiles')
      .where((row) => row.and(keyOf(address)))
      .executeTakeFirst();
    if (numDeletedRows === 0n) throw noSuchProfile(address);
  }

  async list(tenant: string): Promise<ProfileListing[]> {
    const rows = await this.db
      .selectFrom('profiles')
      .select(['name', 'userId', 'holder', 'updatedAt', 'expiresAt', 'revokedAt'])
      .where('tenant', '=', tenant)
      .orderBy('name')
      .orderBy('userId')
      .execute();
    return Promise.all(
      rows.map(async (row) => {
        const { name, userId, holder, updatedAt, expiresAt } = row;
        return {
          name,
          user: userId || undefined,
          state: stateOf(row),
          inUse: await this.#isHeld(holder),
          updatedAt,
          expiresAt,
        };
      }),
    );
  }

  /**
   * Whether the sandbox that locked the profile is still in use. The lock is never released explicitly, so a
   * crash cannot leave a stale lock.
   */
  async #isHeld(holder: string | null): Promise<boolean> {
    if (!holder) return false;
    const environment = this.db
      .selectFrom('environments')
      .select('key')
      .where('sandboxId', '=', holder)
      .where('state', 'in', LIVE);
    const action = this.db
      .selectFrom('operations')
      .select('key')
      .where('key', '=', holder)
      .where('state', 'in', UNANSWERED);
    return (await environment.union(action).execute()).length > 0;
  }
}
