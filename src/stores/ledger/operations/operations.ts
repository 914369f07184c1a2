import { randomBytes } from 'node:crypto';
import type { SelectQueryBuilder } from 'kysely';
import type { EffectIdentity } from '../../../request/repeats.js';
import { currentOf } from '../../../request/routing.js';
import type { CancelSignal } from '../../../shared/cancel-signal.js';
import { WritError } from '../../../shared/errors.js';
import type { JsonObject } from '../../../shared/json.js';
import type { Actor, OperationRecord } from '../../../shared/record.js';
import { workflowIdPrefixOf } from '../../../shared/temporal-names.js';
import { appendAudit } from '../../audit/audit-log.js';
import type { Changes, WaitOptions } from '../database/changes.js';
import { type PreparedRead, prepareRead } from '../database/prepared.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { assertNotPurged } from '../tenants/purges.js';
import { findOriginalCall, lockEffect } from './effect-ids.js';
import { fromRow, type NewOperation, type Operation, type OperationChanges, toColumns } from './operation.js';
import type { Guard } from './row-updater.js';
import { UNANSWERED, UNFINISHED, UNRELEASED } from './states.js';

type StatusColumns = Pick<Tables['operations'], 'status' | 'cancelRequestedAt' | 'cancelSignal'>;

type IncomingRequest = Pick<NewOperation, 'tenant' | 'operationId' | 'fingerprint' | 'identity' | 'ticket'>;

/**
 * The result of a lookup by `operationId`. Several ids can lead to one operation, because the id of a
 * duplicate request becomes an alias of the original.
 */
export interface OperationWithFingerprint {
  operation: Operation;
  /** The hash of the request that was sent with this id. For an alias, that is the duplicate's hash. */
  fingerprint: string;
}

/**
 * Creates operations, maps each `operationId` to its operation, and reads operations. `Transitions` changes
 * their state.
 */
export class Operations {
  readonly #readRow: PreparedRead<Tables['operations']>;
  readonly #readStatus: PreparedRead<StatusColumns>;
  readonly #readRequest: PreparedRead<Pick<Tables['requests'], 'body' | 'routes'>>;

  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {
    const row = db.selectFrom('operations').where('key', '=', '');
    this.#readRow = prepareRead(db, row.selectAll());
    this.#readStatus = prepareRead(db, row.select(['status', 'cancelRequestedAt', 'cancelSignal']));
    const request = db.selectFrom('requests').where('operationKey', '=', '');
    this.#readRequest = prepareRead(db, request.select(['body', 'routes']));
  }

  /**
   * Creates the operation and returns it. Returns an earlier operation instead if that has the same
   * `operationId`, or matches `dedupKeys`, the hashes that identify a capability call.
   *
   * Pass `routes` if a capability was expanded or a name was resolved, so that what runs differs from
   * `request`. `place` runs within the transaction, and gives the operation a host or queues it.
   */
  admit(
    operation: NewOperation,
    request: JsonObject,
    targets: string[],
    routes?: JsonObject[],
    place?: (db: Database) => Promise<OperationChanges>,
    dedupKeys?: EffectIdentity,
  ): Promise<Operation> {
    return this.db.transaction().execute(async (db) => {
      const idRow = await lockId(db, operation.tenant, operation.operationId);
      const earlier = await findOriginalAndSaveAlias(db, idRow, operation, dedupKeys);
      if (earlier) return earlier;

      const placement = await place?.(db);
      await assertNotPurged(db, operation, dedupKeys?.keyId);
      const key = randomBytes(12).toString('hex');
      const createdAt = now();
      const columns = toColumns({
        ...operation,
        ...placement,
        key,
        workflowIdPrefix: workflowIdPrefixOf(operation.tenant, operation.operationId),
        ticketId: operation.ticket.jti,
        callId: dedupKeys?.callId,
        keyId: dedupKeys?.keyId,
        inputId: dedupKeys?.inputId,
        repeatOf: dedupKeys?.repeatOf,
        state: 'pending',
        status: 'running',
        phase: 'admit',
        round: 0,
        createdAt,
        cancelRequestedAt: idRow.cancelRequestedAt ?? undefined,
      });
      await db
        .insertInto('operations')
        .values(columns as Tables['operations'])
        .execute();
      await db
        .insertInto('requests')
        .values({
          operationKey: key,
          body: JSON.stringify(request),
          routes: routes ? JSON.stringify(routes) : null,
        })
        .execute();
      await db.insertInto('phases').values({ operationKey: key, phase: 'admit', at: createdAt }).execute();
      await db
        .insertInto('operationTargets')
        .values(targets.map((target) => ({ operationKey: key, target })))
        .execute();
      await db
        .updateTable('operationIds')
        // Only an alias keeps a fingerprint here. This request's fingerprint is on the operation's row.
        .set({ operationKey: key, fingerprint: null })
        .where((row) => row.and({ tenant: idRow.tenant, operationId: idRow.operationId }))
        .execute();
      const { tenant, operationId, runId, actionType, identity, ticket } = operation;
      await appendAudit(db, tenant, {
        event: 'operation.admitted',
        operationId,
        details: { runId, actionType, identity, ticket },
      });
      return load(db, key);
    });
  }

  /**
   * The earlier operation that this capability call duplicates, or undefined for a new call. Throws if the
   * call conflicts with an earlier one, such as by using the same business key with different input.
   */
  findOriginal(dedupKeys: EffectIdentity): Promise<Operation | undefined> {
    return findOriginalCall(this.db, dedupKeys);
  }

  /**
   * If this capability call duplicates an earlier operation, saves its `operationId` as an alias and returns
   * that operation. Otherwise returns undefined, and creates nothing. Admission calls this first, so that a
   * duplicate gets its answer without the checks that only a new operation must pass.
   */
  async admitDuplicate(incoming: IncomingRequest, dedupKeys: EffectIdentity): Promise<Operation | undefined> {
    // Most calls are not duplicates, so check with a read before opening a write transaction.
    if (!(await findOriginalCall(this.db, dedupKeys))) return undefined;
    return this.db
      .transaction()
      .execute(async (db) =>
        findOriginalAndSaveAlias(
          db,
          await lockId(db, incoming.tenant, incoming.operationId),
          incoming,
          dedupKeys,
        ),
      );
  }

  /** Records a cancel, even when no such operation exists: its request may still be on the way. */
  async requestCancel(
    tenant: string,
    operationId: string,
    actor?: Actor,
    signal?: CancelSignal,
  ): Promise<Operation | undefined> {
    let steps: Operation[] = [];
    const operation = await this.db.transaction().execute(async (db) => {
      const { operationKey, cancelRequestedAt } = await lockId(db, tenant, operationId);
      const cancel = { cancelRequestedAt: cancelRequestedAt ?? now() };
      await db
        .updateTable('operationIds')
        .set(cancel)
        .where((row) => row.and({ tenant, operationId }))
        .execute();
      if (operationKey && signal)
        await db
          .updateTable('operations')
          .set({ cancelSignal: signal })
          .where('key', '=', operationKey)
          .where('cancelRequestedAt', 'is', null)
          .execute();
      if (operationKey) {
        const [cancelled] = await cancelRows(db, cancel.cancelRequestedAt, (row) =>
          row('key', '=', operationKey),
        );
        // A cancel of a saga stops its step, and never an undo. The saga's row is locked by now, so no
        // other step can begin.
        if (cancelled?.saga)
          steps = await cancelRows(db, cancel.cancelRequestedAt, (row) =>
            row.and([row('parentKey', '=', operationKey), row('compensates', 'is', null)]),
          );
      }
      if (!cancelRequestedAt)
        await appendAudit(db, tenant, { event: 'operation.cancel_requested', actor, operationId });
      return operationKey ? load(db, operationKey) : undefined;
    });
    if (operation) for (const { key } of [operation, ...steps]) this.changes.announce(key);
    return operation;
  }

  async get(key: string): Promise<Operation> {
    return operationOf(key, await this.#readRow(key));
  }

  /** For the id of a duplicate request, returns the operation that the request repeated. */
  async find(tenant: string, operationId: string): Promise<Operation | undefined> {
    return (await this.findWithFingerprint(tenant, operationId))?.operation;
  }

  async findWithFingerprint(
    tenant: string,
    operationId: string,
  ): Promise<OperationWithFingerprint | undefined> {
    const found = await this.db
      .selectFrom('operationIds')
      .innerJoin('operations', 'operations.key', 'operationIds.operationKey')
      .selectAll('operations')
      .select('operationIds.fingerprint as aliasFingerprint')
      .where('operationIds.tenant', '=', tenant)
      .where('operationIds.operationId', '=', operationId)
      .executeTakeFirst();
    if (!found) return undefined;
    const { aliasFingerprint, ...row } = found;
    return { operation: fromRow(row), fingerprint: aliasFingerprint ?? row.fingerprint };
  }

  /** Returns the operation once `done` holds, or as it stands when the wait ends. */
  watch(key: string, done: (operation: Operation) => boolean, wait: WaitOptions): Promise<Operation> {
    return this.changes.until(key, () => this.get(key), done, wait);
  }

  /** Like `watch`, but reads only a few columns. That matters because each change of the row causes a read. */
  watchStatus(
    key: string,
    done: (columns: StatusColumns) => boolean,
    wait: WaitOptions,
  ): Promise<StatusColumns> {
    return this.changes.until(key, async () => (await this.#readStatus(key)) as StatusColumns, done, wait);
  }

  /** The request as it was sent, without its ticket. */
  async requestOf(key: string): Promise<{ request: JsonObject; routes?: JsonObject[] }> {
    const row = await this.#readRequest(key);
    if (!row) throw new Error(`The ledger has no request for operation ${key}`);
    return { request: JSON.parse(row.body), routes: row.routes ? JSON.parse(row.routes) : undefined };
  }

  /** The request to carry out: the current route, or the request itself if it has no routes. */
  async routeOf(key: string): Promise<JsonObject> {
    const { request, routes } = await this.requestOf(key);
    // Only an operation with several routes has a `routing`, so skip the read otherwise.
    const routing = routes?.[1] && (await this.get(key)).routing;
    return routes?.[routing ? currentOf(routing).index : 0] ?? request;
  }

  /** What to show as the operation's action: its route, a saga's call, or only its type once the request has expired. */
  async actionOf({ key, saga, state, actionType }: Operation): Promise<JsonObject> {
    if (state === 'expired') return { actionType };
    return saga ? (await this.requestOf(key)).request : this.routeOf(key);
  }

  /** The operations that tried to undo this one, oldest first. Rejected operations do not count. */
  async compensationsOf(key: string): Promise<Operation[]> {
    const query = this.db.selectFrom('operations').selectAll().where('compensates', '=', key);
    return (await query.where('status', '!=', 'rejected').orderBy('createdAt').execute()).map(fromRow);
  }

  /** The operations of every tenant that still have a step to take. */
  async unreleased(): Promise<
    Pick<Operation, 'key' | 'tenant' | 'host' | 'workflowId' | 'workflowIdPrefix' | 'status'>[]
  > {
    const rows = await this.db
      .selectFrom('operations')
      .select(['key', 'tenant', 'host', 'workflowId', 'workflowIdPrefix', 'status'])
      .where('state', 'in', UNRELEASED)
      .execute();
    return rows.map((row) => ({
      ...row,
      host: row.host ?? undefined,
      workflowIdPrefix: row.workflowIdPrefix ?? undefined,
    }));
  }

  /** The operations that are still using the environment. See `selectActiveOperations`. */
  async listActiveIn(environmentKey: string): Promise<Operation[]> {
    return (await selectActiveOperations(this.db, environmentKey).selectAll().execute()).map(fromRow);
  }

  /** When the oldest of the host's operations that have no outcome yet was created. */
  async oldestUnansweredAt(host: string): Promise<string | undefined> {
    const rows = await this.db
      .selectFrom('operations')
      .select('createdAt')
      .where('state', 'in', UNANSWERED)
      .where('host', '=', host)
      .execute();
    return rows.map(({ createdAt }) => createdAt).sort()[0];
  }

  /** The operations that have sent a write to the stdio server in this sandbox, and have no outcome yet. */
  async sentToServer(sandboxId: string): Promise<{ key: string; workerId: string }[]> {
    const rows = await this.db
      .selectFrom('operations')
      .select(['key', 'recoveryToken'])
      .where('state', '=', 'sent')
      .where('recoveryToken', 'like', `%"sandboxId":"${sandboxId}"%`)
      .execute();
    return rows.map(({ key, recoveryToken }) => ({
      key,
      workerId: JSON.parse(String(recoveryToken)).workerId,
    }));
  }

  /** The operations whose background process a host still supervises. */
  async withBackgroundProcesses(environmentKey?: string): Promise<Operation[]> {
    const rows = await this.db
      .selectFrom('operations')
      .selectAll()
      // Means "is not null", written as a range so that the database uses the index.
      .where('supervisedSince', '>', '')
      .execute();
    return rows.map(fromRow).filter((owner) => !environmentKey || owner.environmentKey === environmentKey);
  }

  timelineOf(key: string): Promise<OperationRecord['timeline']> {
    return this.db
      .selectFrom('phases')
      .select(['phase', 'at'])
      .where('operationKey', '=', key)
      .orderBy('at')
      .execute();
  }
}

/**
 * Finds the earlier operation that has this `operationId`, ignoring a rejected one. Failing that, finds the
 * operation that matches `dedupKeys`, and saves the id as its alias. The caller must have locked `idRow`.
 */
async function findOriginalAndSaveAlias(
  db: Database,
  idRow: Tables['operationIds'],
  incoming: IncomingRequest,
  dedupKeys?: EffectIdentity,
): Promise<Operation | undefined> {
  const withSameId = idRow.operationKey ? await load(db, idRow.operationKey) : undefined;
  if (withSameId && withSameId.status !== 'rejected') return withSameId;
  if (!dedupKeys) return undefined;
  await lockEffect(db, dedupKeys);
  const original = await findOriginalCall(db, dedupKeys);
  if (!original) return undefined;
  const { tenant, operationId, fingerprint, identity, ticket } = incoming;
  await assertNotPurged(db, incoming);
  await db
    .updateTable('operationIds')
    .set({ operationKey: original.key, fingerprint })
    .where((row) => row.and({ tenant, operationId }))
    .execute();
  await appendAudit(db, tenant, {
    event: 'operation.duplicate',
    operationId: original.operationId,
    details: { sentAs: operationId, identity, ticketId: ticket.jti },
  });
  return original;
}

/**
 * Selects the environment's unfinished operations that have no Observation yet. An unfinished operation has
 * one only after reconciliation has reported `unknown`. Its files are saved by then, so it needs no sandbox.
 */
export function selectActiveOperations(
  db: Database,
  environmentKey: string,
): SelectQueryBuilder<Tables, 'operations', object> {
  return db
    .selectFrom('operations')
    .where('environmentKey', '=', environmentKey)
    .where('state', 'in', UNFINISHED)
    .where('observation', 'is', null);
}

/**
 * Requests the cancellation of the matching operations that are unfinished or have a background process, and
 * returns them. Their status does not change here. A queued operation becomes urgent, so that it ends without
 * waiting for its turn.
 */
export async function cancelRows(db: Database, at: string, which: Guard): Promise<Operation[]> {
  const rows = await db
    .updateTable('operations')
    .set((row) => ({
      cancelRequestedAt: row.fn.coalesce('cancelRequestedAt', row.val(at)),
      slot: row
        .case()
        .when('slot', '=', 'waiting')
        .then('urgent' as const)
        .else(row.ref('slot'))
        .end(),
    }))
    .where(which)
    .where((row) => row.or([row('state', 'in', UNFINISHED), row('supervisedSince', 'is not', null)]))
    .returningAll()
    .execute();
  return rows.map(fromRow);
}

/** Creates the id's row if need be, and locks it, by an upsert that changes nothing. */
function lockId(db: Database, tenant: string, operationId: string): Promise<Tables['operationIds']> {
  return db
    .insertInto('operationIds')
    .values({ tenant, operationId })
    .onConflict((conflict) => conflict.columns(['tenant', 'operationId']).doUpdateSet({ tenant }))
    .returningAll()
    .executeTakeFirstOrThrow();
}

async function load(db: Database, key: string): Promise<Operation> {
  return operationOf(
    key,
    await db.selectFrom('operations').selectAll().where('key', '=', key).executeTakeFirst(),
  );
}

function operationOf(key: string, row: Tables['operations'] | undefined): Operation {
  if (row) return fromRow(row);
  throw new WritError(
    'not_found',
    `The ledger has no operation ${key}. If the ledger was replaced, restore a backup that has this operation.`,
  );
}
