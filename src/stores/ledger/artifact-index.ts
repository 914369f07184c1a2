import type { Artifact } from '../../shared/artifact.js';
import type { Database, Tables } from './tables.js';

/** Keeps each statement under the databases' limits on bound values. */
const ROWS_PER_INSERT = 500;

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
      for (let start = 0; start < rows.length; start += ROWS_PER_INSERT) {
        await db
          .insertInto('artifacts')
          .values(rows.slice(start, start + ROWS_PER_INSERT))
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
