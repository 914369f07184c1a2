import type { Database } from '../database/tables.js';

/** Lists the targets that operations were allowed to reach, so that Writ knows which secrets to mask. */
export class ReachedTargets {
  constructor(private readonly db: Database) {}

  /**
   * The targets of one operation, and of every operation in these environments or in the environments that
   * they were forked from. A secret that such a target echoed may still be in the workspace.
   */
  async ofOperationAndEnvironments(operationKey: string, environmentKeys: string[]): Promise<string[]> {
    const lineage = new Set(environmentKeys);
    // The loop also visits the parents that it adds.
    for (const key of lineage) {
      const parent = await this.#parentOf(key);
      if (parent) lineage.add(parent);
    }
    const targets = this.db.selectFrom('operationTargets').select('target');
    const own = targets.where('operationKey', '=', operationKey);
    const earlier = targets
      .innerJoin('operations', 'operations.key', 'operationTargets.operationKey')
      .where('environmentKey', 'in', [...lineage]);
    const rows = await (lineage.size > 0 ? own.union(earlier) : own).execute();
    return rows.map(({ target }) => target);
  }

  /** The environment that this one was forked from. */
  async #parentOf(environmentKey: string): Promise<string | undefined> {
    const creation = await this.db
      .selectFrom('environments')
      .innerJoin('requests', 'requests.operationKey', 'environments.createdBy')
      .select('routes')
      .where('environments.key', '=', environmentKey)
      .executeTakeFirst();
    return creation?.routes ? JSON.parse(creation.routes)[0]?.binding?.parentKey : undefined;
  }
}
