import type { SelectQueryBuilder } from 'kysely';
import type { Effect } from '../../../shared/effect.js';
import { limits } from '../../../shared/limits.js';
import type { LostWrite } from '../../../shared/observation.js';
import type { Changes } from '../database/changes.js';
import { rowCodec } from '../database/rows.js';
import { type Database, now, type Tables } from '../database/tables.js';
import type { Operation } from './operation.js';
import { IN_DOUBT, isIn } from './states.js';

/**
 * The id of the write that a channel sends as the operation's own action, such as an `http` POST. Writes by a
 * sandboxed process go through the proxy, and have other ids. This write is in doubt while its operation is.
 */
export const ACTION_WRITE = 'action';

/**
 * The id of the row for a write that the proxy refused to send because an earlier write got no clear answer.
 * Only the latest such write is kept.
 */
const HELD_BACK = 'held back';

/**
 * The id prefix of a write that was in flight when its process's memory was saved. A restored copy of the process never
 * gets the answer, so the write is `lost` and blocks that copy alone. The original write's row has the real outcome.
 */
const INHERITED = 'inherited ';

/** Two writes are the same when their endpoints and bodies are. */
export interface WriteIdentity {
  /** The target's name, or else the origin. */
  target: string;
  /** A hash of target, method and URL. */
  endpoint: string;
  /** A hash. Absent for a body that could not be compared, which counts as equal to any other body. */
  body?: string;
}

export interface NewWrite extends WriteIdentity {
  id: string;
  method: string;
  /** Safe to show: masked, and without its query. */
  url: string;
  /** The write's idempotency key. `since` is when a write first carried that key. */
  idempotency?: { header: string; value: string; windowMs: number; since: number };
}

export interface Write extends NewWrite {
  operationKey: string;
  userId?: string;
  state: Tables['writes']['state'];
}

/** A write with no clear answer so far: either in doubt, or still in flight. */
export type OpenWrite = Write & { operationId: string; isInDoubt: boolean };

/** What became of an operation's writes through the proxy. */
export interface WriteTally {
  /** Retries of one write count once. */
  lost: number;
  answered: number;
  hasBlockedLaterWrites: boolean;
}

type Owner = Pick<Operation, 'key' | 'tenant' | 'identity'>;

const { fromRow, toColumns } = rowCodec<Tables['writes'], Write>(['idempotency']);

/**
 * The writes that operations have sent to the outside world. A write is `sent` until it is `answered`,
 * `refused` (it had no effect) or `lost` (no clear answer will come, so it is in doubt).
 */
export class Writes {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** Call just before a write leaves through the proxy. */
  add(owner: Owner, write: NewWrite): Promise<void> {
    return addWrite(this.db, owner, write);
  }

  recordBlocked(owner: Owner, write: NewWrite): Promise<void> {
    return addWrite(this.db, owner, { ...write, id: HELD_BACK }, 'refused');
  }

  async tallyOf(operationKey: string): Promise<WriteTally> {
    const rows = await this.db
      .selectFrom('writes')
      .select(['id', 'state', 'endpoint', 'body'])
      .where('operationKey', '=', operationKey)
      .execute();
    const lost = rows.filter(({ state }) => state === 'lost');
    return {
      lost: new Set(lost.map(({ id, endpoint, body }) => endpoint + (body ?? id))).size,
      answered: rows.filter(({ state }) => state === 'answered').length,
      hasBlockedLaterWrites: rows.some(({ id }) => id === HELD_BACK),
    };
  }

  /** The tenant's writes that have the same endpoint and body, and no clear answer so far. Oldest first. */
  async findMatchingOpenWrites(
    { key, tenant }: Pick<Owner, 'key' | 'tenant'>,
    { endpoint, body }: WriteIdentity,
  ): Promise<OpenWrite[]> {
    let query = this.db
      .selectFrom('writes')
      .innerJoin('operations', 'operations.key', 'writes.operationKey')
      .selectAll('writes')
      .select(['operations.operationId', 'operations.status', 'operations.state as operationState'])
      .where('writes.tenant', '=', tenant)
      .where('endpoint', '=', endpoint)
      .where('writes.state', 'in', ['sent', 'lost'])
      .where((row) => row.or([row('id', 'not like', `${INHERITED}%`), row('operationKey', '=', key)]));
    if (body) query = query.where((row) => row.or([row('body', '=', body), row('body', 'is', null)]));
    const rows = await query.orderBy('sentAt').execute();
    return rows.map(({ operationId, status, operationState, ...row }) => ({
      ...fromRow(row),
      operationId,
      isInDoubt: row.state === 'lost' || status === 'unknown' || isIn({ state: operationState }, IN_DOUBT),
    }));
  }

  /** The operation's writes through the proxy that have no clear answer, or were sent from `since` on. */
  async openOrSentSince(operationKey: string, since: string): Promise<Write[]> {
    const rows = await this.db
      .selectFrom('writes')
      .selectAll()
      .where('operationKey', '=', operationKey)
      .where('id', 'not in', [ACTION_WRITE, HELD_BACK])
      .where((row) => row.or([row('state', 'in', ['sent', 'lost']), row('sentAt', '>=', since)]))
      .execute();
    return rows.map(fromRow);
  }

  /** The operation's oldest lost write to this target, if any. */
  async findLostWriteTo(operationKey: string, target: string): Promise<Write | undefined> {
    const row = await selectLostWrites(this.db, operationKey).where('target', '=', target).executeTakeFirst();
    return row && fromRow(row);
  }

  markAnswered(operationKey: string, id: string, state: 'answered' | 'refused'): Promise<void> {
    return updateWrite(this.db, operationKey, id, { state });
  }

  markLost(operationKey: string, id: string, cause: string): Promise<void> {
    return this.#updateWithLostWrites(operationKey, id, { state: 'lost', cause });
  }

  /** Marks every unanswered write as lost. Call when the operation's proxy is gone, so no answer can come. */
  async markUnansweredLost(operationKey: string): Promise<void> {
    const unanswered = this.db
      .selectFrom('writes')
      .select('id')
      .where((row) => row.and({ operationKey, state: 'sent' }))
      .where('id', '!=', ACTION_WRITE);
    for (const { id } of await unanswered.execute())
      await this.markLost(operationKey, id, 'its worker stopped before the answer was recorded');
  }

  /** Ends the doubt about a write, after the target has answered a retry under its idempotency key. */
  markRetried({ operationKey, id }: Write): Promise<void> {
    return this.#updateWithLostWrites(operationKey, id, { state: 'answered' });
  }

  /** Updates a write, and rebuilds the operation's `lostWrites` in the same commit. */
  async #updateWithLostWrites(key: string, id: string, fields: Partial<Tables['writes']>): Promise<void> {
    await this.db.transaction().execute(async (db) => {
      // Clearing the list locks the operation's row, so that concurrent updates cannot miss each other.
      await db.updateTable('operations').set({ lostWrites: null }).where('key', '=', key).execute();
      await updateWrite(db, key, id, fields);
      await listLostWrites(db, key);
    });
    this.changes.announce(key);
  }
}

/** Copies the operation's first lost writes, if it has any, into its `lostWrites`. */
async function listLostWrites(db: Database, key: string): Promise<void> {
  const rows = await selectLostWrites(db, key).limit(limits.listedWrites).execute();
  if (rows.length === 0) return;
  const lost = rows.map(
    ({ method, url, target, sentAt, cause }): LostWrite => ({
      method,
      url,
      target,
      sentAt,
      cause: String(cause),
    }),
  );
  await db
    .updateTable('operations')
    .set({ lostWrites: JSON.stringify(lost) })
    .where('key', '=', key)
    .execute();
}

/** Records a saved process's writes as lost, under `owner`, the operation of the restored copy. */
export async function addInheritedWrites(db: Database, owner: Owner, writes: Write[]): Promise<void> {
  const cause = 'the process was restored from before it had the answer';
  for (const [index, { target, endpoint, body, method, url, idempotency, userId }] of writes.entries()) {
    const id = INHERITED + index;
    // A target may keep separate idempotency keys for each account.
    const ownKey = userId === owner.identity.onBehalfOf ? idempotency : undefined;
    await addWrite(db, owner, { id, target, endpoint, body, method, url, idempotency: ownKey }, 'lost');
    await updateWrite(db, owner.key, id, { cause });
  }
  await listLostWrites(db, owner.key);
}

/** The writes that the operation has sent from `since` on, and that may have had an effect. Oldest first. */
export async function selectWritesSince(db: Database, operationKey: string, since: string): Promise<Write[]> {
  const rows = await db
    .selectFrom('writes')
    .selectAll()
    .where('operationKey', '=', operationKey)
    .where('id', 'not like', `${INHERITED}%`)
    .where('state', '!=', 'refused')
    .where('sentAt', '>=', since)
    .orderBy('sentAt')
    .execute();
  return rows.map(fromRow);
}

async function updateWrite(
  db: Database,
  operationKey: string,
  id: string,
  fields: Partial<Tables['writes']>,
): Promise<void> {
  await db
    .updateTable('writes')
    .set(fields)
    .where((row) => row.and({ operationKey, id }))
    .execute();
}

function selectLostWrites(
  db: Database,
  operationKey: string,
): SelectQueryBuilder<Tables, 'writes', Tables['writes']> {
  return db
    .selectFrom('writes')
    .selectAll()
    .where((row) => row.and({ operationKey, state: 'lost' }))
    .orderBy('sentAt');
}

/** Records a write. A later attempt of the operation's own action replaces the earlier attempt's row. */
export async function addWrite(
  db: Database,
  { key, tenant, identity }: Owner,
  write: NewWrite,
  state: Write['state'] = 'sent',
): Promise<void> {
  const row = {
    ...toColumns({
      body: undefined,
      ...write,
      operationKey: key,
      userId: identity.onBehalfOf,
      state,
    }),
    tenant,
    subject: identity.subject,
    sentAt: now(),
  } as Tables['writes'];
  await db
    .insertInto('writes')
    .values(row)
    .onConflict((conflict) => conflict.columns(['operationKey', 'id']).doUpdateSet(row))
    .execute();
}

/**
 * Records the operation's own write as `refused` if the effect is `none`, and otherwise as `answered`.
 * `includeProxyWrites` does the same for its writes through the proxy that have no clear answer.
 */
export async function settleWrites(
  db: Database,
  operationKey: string,
  effect: Effect,
  { includeProxyWrites }: { includeProxyWrites: boolean },
): Promise<void> {
  await db
    .updateTable('writes')
    .set({ state: effect === 'none' ? 'refused' : 'answered' })
    .where('operationKey', '=', operationKey)
    .where((row) =>
      row.or([
        row('id', '=', ACTION_WRITE),
        ...(includeProxyWrites ? [row('state', 'in', ['sent', 'lost'])] : []),
      ]),
    )
    .execute();
}

/** Finds a later write by the same subject and user, to a target that the operation wrote to. */
export function findLaterWrite(
  db: Database,
  { key, tenant, identity, recovery, finishedAt = now() }: Operation,
): Promise<{ target: string } | undefined> {
  const { subject, onBehalfOf } = identity;
  // The writes of a capability with steps belong to the operations of those steps.
  const own = db
    .selectFrom('operations')
    .select('key')
    .where((row) => row.or({ key, parentKey: key }));
  return db
    .selectFrom('writes')
    .select('target')
    .where((row) => row.and({ tenant, subject }))
    .where('target', 'in', db.selectFrom('writes').select('target').where('operationKey', 'in', own))
    .where('sentAt', '>=', recovery?.sentAt ?? finishedAt)
    .where('userId', onBehalfOf === undefined ? 'is' : '=', onBehalfOf ?? null)
    .where('operationKey', 'not in', own)
    .where('state', '!=', 'refused')
    .limit(1)
    .executeTakeFirst();
}
