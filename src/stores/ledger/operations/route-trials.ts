import { currentOf, type Routing, type Trial } from '../../../request/routing.js';
import { type Database, now, timeIn } from '../database/tables.js';
import type { Operation } from './operation.js';

/** Only results this recent count, so that a route that kept failing is tried again later. */
const COUNTED_FOR_MS = 900_000;
const MAX_COUNTED = 20;
const LONGEST_MS = 86_400_000;

/**
 * The recent results of each of a capability's routes (alternative actions), which are used to rank them.
 * They are kept per tenant, so that one tenant's failures never reroute another's work.
 */
export class RouteTrials {
  constructor(private readonly db: Database) {}

  async add({ key, tenant }: Operation, routing: Routing, succeeded: boolean): Promise<void> {
    const durationMs = Math.min(Date.now() - Date.parse(routing.since), LONGEST_MS);
    const names = {
      operationKey: key,
      tenant,
      capability: routing.capability,
      route: currentOf(routing).name,
    };
    await this.db
      .insertInto('routeTrials')
      .values({ ...names, at: now(), succeeded: Number(succeeded), durationMs })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  async latest(which: { tenant: string; capability: string; route: string }): Promise<Trial[]> {
    const rows = await this.db
      .selectFrom('routeTrials')
      .select(['succeeded', 'durationMs'])
      .where((row) => row.and(which))
      .where('at', '>', timeIn(-COUNTED_FOR_MS))
      .orderBy('at', 'desc')
      .limit(MAX_COUNTED)
      .execute();
    return rows.map(({ succeeded, durationMs }) => ({ succeeded: succeeded > 0, durationMs }));
  }
}
