import type { VolumeView } from '../../../request/persistent-environment.js';
import { WritError } from '../../../shared/errors.js';
import { underLock } from '../database/locks.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { discardArtifact } from '../tenants/retention.js';

const inUse = (name: string): WritError =>
  new WritError(
    'volume_in_use',
    `Volume ${name} is being written by another sandbox. Wait until that has ended, or use it with readOnly: true.`,
  );

const viewOf = ({ name, snapshot, holder, updatedAt }: Tables['volumes']): VolumeView => ({
  name,
  snapshot: snapshot ?? undefined,
  inUse: holder !== null,
  updatedAt,
});

/** Named folders that outlive sandboxes. Only one sandbox at a time may write to each volume. */
export class Volumes {
  constructor(private readonly db: Database) {}

  /**
   * Locks the volume for writing by the sandbox whose id is `holder`. Creates a missing volume. Safe to
   * repeat.
   */
  async lockForWriting(tenant: string, name: string, holder: string): Promise<VolumeView> {
    const row = await this.db
      .insertInto('volumes')
      .values({ tenant, name, holder, updatedAt: now() })
      .onConflict((conflict) =>
        conflict
          .columns(['tenant', 'name'])
          .doUpdateSet({ holder })
          .where((row) => row.or([row('volumes.holder', 'is', null), row('volumes.holder', '=', holder)])),
      )
      .returningAll()
      .executeTakeFirst();
    if (!row) throw inUse(name);
    return viewOf(row);
  }

  /** Throws `not_found` if the tenant has no such volume. */
  async named(tenant: string, name: string): Promise<VolumeView> {
    return viewOf(await load(this.db, tenant, name));
  }

  async heldBy(holder: string): Promise<string[]> {
    return (await this.db.selectFrom('volumes').select('name').where('holder', '=', holder).execute()).map(
      ({ name }) => name,
    );
  }

  /** Replaces the volume's content, unless `holder` is no longer its writer. */
  save(tenant: string, name: string, holder: string, snapshot: string): Promise<void> {
    return underLock(this.db, 'contents', async (db) => {
      const before = await load(db, tenant, name);
      if (before.holder !== holder || before.snapshot === snapshot) return;
      await db
        .updateTable('volumes')
        .set({ snapshot, updatedAt: now() })
        .where((row) => row.and({ tenant, name }))
        .execute();
      if (before.snapshot) await discardArtifact(db, before.snapshot);
    });
  }

  async release(holder: string): Promise<void> {
    await this.db.updateTable('volumes').set({ holder: null }).where('holder', '=', holder).execute();
  }

  remove(tenant: string, name: string): Promise<void> {
    return underLock(this.db, 'contents', async (db) => {
      const { holder, snapshot } = await load(db, tenant, name);
      if (holder) throw inUse(name);
      await db
        .deleteFrom('volumes')
        .where((row) => row.and({ tenant, name }))
        .execute();
      if (snapshot) await discardArtifact(db, snapshot);
    });
  }

  async list(tenant: string): Promise<VolumeView[]> {
    return (
      await this.db.selectFrom('volumes').selectAll().where('tenant', '=', tenant).orderBy('name').execute()
    ).map(viewOf);
  }
}

async function load(db: Database, tenant: string, name: string): Promise<Tables['volumes']> {
  const row = await db
    .selectFrom('volumes')
    .selectAll()
    .where((row) => row.and({ tenant, name }))
    .executeTakeFirst();
  if (row) return row;
  throw new WritError('not_found', `Tenant ${tenant} has no volume ${name}. \`writ volume ls\` lists them.`);
}
