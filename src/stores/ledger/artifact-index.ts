import type { Artifact } from '../../shared/artifact.js';
import { batchesOf } from './batches.js';
import type { Database, Tables } from './tables.js';

/** What each artifact is and where it came from. Its bytes are in the blob store. */
export class ArtifactIndex {
  constructor(private readonly db: Database) {}

  async add(tenant: string, operationKey: string | null, artifacts: Artifact[]): Promise<void> {
    const rows = artifacts.map((artifact) => ({
      ...artifact,
      tenant,
      operationKey,
      findings: JSON.stringify(artifact.findings),
    }));
    await this.db.transaction().execute(async (db) => {
      for (const batch of batchesOf(rows)) {
        await db
          .insertInto('artifacts')
          .values(batch)
          .onConflict((conflict) => conflict.doNothing())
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

function fromRow({ tenant, operationKey, findings, ...artifact }: Tables['artifacts']): Artifact {
  return { ...artifact, findings: JSON.parse(findings) };
}
