import type { Artifact } from '../../shared/artifact.js';
import { WritError } from '../../shared/errors.js';
import { batchesOf } from './database/batches.js';
import { underLock } from './database/locks.js';
import type { Database, Tables } from './database/tables.js';

/** The metadata of each artifact. The bytes are in the blob store. */
export class ArtifactIndex {
  constructor(private readonly db: Database) {}

  async add(tenant: string, operationKey: string | null, artifacts: Artifact[]): Promise<void> {
    const rows = artifacts.map((artifact) => ({
      ...artifact,
      tenant,
      operationKey,
      findings: JSON.stringify(artifact.findings),
    }));
    await underLock(this.db, 'contents', async (db) => {
      for (const batch of batchesOf(rows)) {
        await assertNotDiscarded(db, tenant, batch);
        await db
          .insertInto('artifacts')
          .values(batch)
          // Uploading the same bytes again restarts their retention period.
          .onConflict((conflict) =>
            conflict.column('uri').doUpdateSet(({ ref }) => ({ createdAt: ref('excluded.createdAt') })),
          )
          .execute();
      }
    });
  }

  async find(tenant: string, uri: string): Promise<Artifact | undefined> {
    const row = await this.db
      .selectFrom('artifacts')
      .selectAll()
      .where((artifact) => artifact.and({ tenant, uri }))
      .executeTakeFirst();
    return row && fromRow(row);
  }

  async ofOperation(operationKey: string): Promise<Artifact[]> {
    const rows = await this.db
      .selectFrom('artifacts')
      .selectAll()
      .where('operationKey', '=', operationKey)
      .orderBy('path')
      .execute();
    return rows.map(fromRow);
  }
}

/**
 * Throws if retention is removing a file with the same hash, or removed it after this artifact was stored.
 * The index would otherwise point to missing bytes. The caller's retry stores them again.
 */
async function assertNotDiscarded(db: Database, tenant: string, rows: Tables['artifacts'][]): Promise<void> {
  const discarded = await db
    .selectFrom('discardedBlobs')
    .selectAll()
    .where('tenant', '=', tenant)
    .where(
      'sha256',
      'in',
      rows.map(({ sha256 }) => sha256),
    )
    .execute();
  const isLost = ({ sha256, createdAt }: Tables['artifacts']): boolean =>
    discarded.some((blob) => blob.sha256 === sha256 && (blob.goneAt ?? createdAt) >= createdAt);
  if (rows.some(isLost))
    throw new WritError('store_unavailable', 'Retention is just removing the same bytes. Try again.');
}

function fromRow({ tenant, operationKey, findings, ...artifact }: Tables['artifacts']): Artifact {
  return { ...artifact, findings: JSON.parse(findings) };
}
