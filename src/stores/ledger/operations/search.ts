import { type SelectQueryBuilder, sql } from 'kysely';
import type { Status } from '../../../shared/observation.js';
import type { FoundOperation, OperationPage } from '../../../shared/record.js';
import type { Database, Tables } from '../database/tables.js';
import { fromRow } from './operation.js';
import { isFinished } from './row-updater.js';
import { listingOf } from './views.js';

/** One call stops after reading this many operations, or after this long, and says how far it got. */
const MAX_READ = 10_000;
const MAX_DURATION_MS = 1000;
const BATCH = 250;

/** A place in the list of operations. The key orders operations that were created in the same millisecond. */
interface Position {
  createdAt: string;
  key: string;
}

export interface OperationSearch {
  /** Words that must all occur in the id, run id, summary, capability, targets or identity, in any case. */
  q?: string;
  status?: Status;
  actionType?: string;
  target?: string;
  subject?: string;
  since?: string;
  until?: string;
  /** The `next` of the previous page. */
  cursor?: string;
  limit: number;
}

export const CURSOR_PATTERN = /^\d{4}-\d\d-\d\dT[\d:.]{12}Z_[0-9a-f]{24}$/;

const cursorOf = ({ createdAt, key }: Position): string => `${createdAt}_${key}`;

function positionOf(cursor: string): Position {
  const split = cursor.indexOf('_');
  return { createdAt: cursor.slice(0, split), key: cursor.slice(split + 1) };
}

/** The filters that no index covers. They run here, since the databases differ on JSON and on letter case. */
function matcherOf({ q = '', actionType, subject }: OperationSearch): (one: FoundOperation) => boolean {
  const words = q.toLowerCase().split(/\s+/).filter(Boolean);
  return (one) => {
    if ((actionType && one.actionType !== actionType) || (subject && one.subject !== subject)) return false;
    const fields = [one.operationId, one.runId, one.summary, one.capability, one.subject, one.onBehalfOf];
    const text = [...fields, ...one.targets].join('\n').toLowerCase();
    return words.every((word) => text.includes(word));
  };
}

/** Lists and searches a tenant's operations, newest first, a page at a time. */
export class Search {
  constructor(private readonly db: Database) {}

  async operations(tenant: string, search: OperationSearch): Promise<OperationPage> {
    const { q, actionType, subject, cursor, limit } = search;
    const matches = matcherOf(search);
    // One row more than the page shows whether another page follows.
    const batchSize = q || actionType || subject ? BATCH : limit + 1;
    const deadline = Date.now() + MAX_DURATION_MS;
    const operations: FoundOperation[] = [];
    let position = cursor ? positionOf(cursor) : undefined;
    for (let readCount = batchSize; ; readCount += batchSize) {
      const rows = await this.#read(tenant, search, position, batchSize);
      for (const row of rows) {
        const listing = listingOf(fromRow(row));
        if (matches(listing)) {
          if (position && operations.length === limit) return { operations, next: cursorOf(position) };
          operations.push(listing);
        }
        position = row;
      }
      if (!position || rows.length < batchSize) return { operations };
      if (readCount >= MAX_READ || Date.now() >= deadline)
        return { operations, next: cursorOf(position), searchedBackTo: position.createdAt };
      // SQLite answers synchronously, so yield to the event loop between batches.
      await new Promise(setImmediate);
    }
  }

  async #read(
    tenant: string,
    { status, target, since, until }: OperationSearch,
    before: Position | undefined,
    count: number,
  ): Promise<Tables['operations'][]> {
    let query = this.db.selectFrom('operations').where('tenant', '=', tenant);
    if (since) query = query.where('createdAt', '>=', since);
    if (until && (!before || before.createdAt >= until)) query = query.where('createdAt', '<', until);
    else if (before)
      query = query.where(sql<boolean>`("createdAt", "key") < (${before.createdAt}, ${before.key})`);
    if (target)
      query = query.where(({ exists, selectFrom }) =>
        exists(
          selectFrom('operationTargets')
            .select('target')
            .whereRef('operationKey', '=', 'operations.key')
            .where('target', '=', target),
        ),
      );
    const newest = (
      some: SelectQueryBuilder<Tables, 'operations', object>,
    ): Promise<Tables['operations'][]> =>
      some.selectAll().orderBy('createdAt', 'desc').orderBy('key', 'desc').limit(count).execute();
    if (!status) return newest(query);

    // A finished operation shows `unknown`, whatever its column says, while a write by its background
    // process has no clear answer (`lostWrites`).
    const byColumn = await newest(
      query
        .where('status', '=', status)
        .where((row) => row.or([row('lostWrites', 'is', null), row.not(isFinished(row))])),
    );
    if (status !== 'unknown') return byColumn;
    // Two queries, because one with OR could use neither index.
    const byLostWrites = await newest(query.where('lostWrites', 'is not', null).where(isFinished));
    return [...byColumn, ...byLostWrites]
      .sort((a, b) => (cursorOf(a) < cursorOf(b) ? 1 : -1))
      .slice(0, count);
  }
}
