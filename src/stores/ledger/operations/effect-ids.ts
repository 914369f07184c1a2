import type { SelectQueryBuilder } from 'kysely';
import type { EffectIdentity } from '../../../request/repeats.js';
import { WritError } from '../../../shared/errors.js';
import type { Database, Tables } from '../database/tables.js';
import { fromRow, type Operation } from './operation.js';
import type { Guard } from './row-updater.js';
import { FINISHED, IN_DOUBT, isIn, UNFINISHED } from './states.js';
import { writeAfter } from './writes.js';

// Decides whether a capability's call is new, or repeats an earlier operation.

type Query = SelectQueryBuilder<Tables, 'operations', Tables['operations']>;

/**
 * Matches operations that have an effect, or may yet have one. Any other operation frees its business key and
 * its repeat window.
 */
export const mayHaveEffect: Guard = (row) =>
  row.and([
    row('status', '!=', 'rejected'),
    row('undoneBy', 'is', null),
    row.or([row('effect', 'is', null), row('effect', '!=', 'none'), row('lostWrites', 'is not', null)]),
  ]);

const isUnknown: Guard = (row) =>
  row.or([row('status', '=', 'unknown'), row('state', 'in', IN_DOUBT), row('lostWrites', 'is not', null)]);

const isOpen = (operation: Operation): boolean =>
  !isIn(operation, FINISHED) || operation.lostWrites !== undefined;

/** Locks the effect's rows until the transaction ends, so the second of two concurrent calls sees the first. */
export async function lockEffect(
  db: Database,
  { identity: { tenant }, keyId, callId }: EffectIdentity,
): Promise<void> {
  // Always in this order, so that two admissions cannot deadlock.
  for (const id of keyId ? [keyId, callId] : [callId])
    await db
      .insertInto('effectIds')
      .values({ tenant, id })
      .onConflict((conflict) => conflict.columns(['tenant', 'id']).doUpdateSet({ tenant }))
      .execute();
}

/** The operation that the call repeats, or undefined for a new call. Throws if the call is neither. */
export async function findFirst(db: Database, effect: EffectIdentity): Promise<Operation | undefined> {
  const { identity, keyId, inputId, callId, capability, windowMs, isIdGenerated } = effect;
  const own = db.selectFrom('operations').selectAll().where('tenant', '=', identity.tenant);
  const keyed = keyId && (await newest(own.where('keyId', '=', keyId).where(mayHaveEffect)));
  if (keyed && keyed.inputId === inputId) return keyed;
  if (keyed)
    throw new WritError(
      'operation_conflict',
      `${capability} has one effect for each key, and operation ${keyed.operationId} holds this key with another input. Nothing was started. Read that operation; only undoing it frees the key.`,
    );
  const calls = own.where('callId', '=', callId);
  const first = windowMs === undefined ? undefined : await findSameCall(calls, effect, windowMs);
  if (first) return assertStillLast(db, first);
  // A capability often sends its operationId. With a new id the writes differ, so compare the calls.
  if (isIdGenerated) await assertNoDoubt(calls);
  return undefined;
}

async function findSameCall(
  calls: Query,
  { repeatOf }: EffectIdentity,
  windowMs: number,
): Promise<Operation | undefined> {
  const standing = calls.where(mayHaveEffect);
  if (repeatOf === undefined) {
    const latest = await newest(standing);
    const isRecent =
      latest && (isOpen(latest) || Date.now() < Date.parse(String(latest.finishedAt)) + windowMs);
    return isRecent ? latest : undefined;
  }
  const repeat = await newest(standing.where('repeatOf', '=', repeatOf));
  if (repeat) return repeat;
  if (!(await newest(calls.where('operationId', '=', repeatOf).where('status', '!=', 'rejected'))))
    throw new WritError(
      'operation_conflict',
      `repeatOf: ${repeatOf} is no earlier operation of this same call. Nothing was started. Leave repeatOf out.`,
    );
  await assertNoDoubt(calls);
  const running = await newest(calls.where('state', 'in', UNFINISHED));
  if (running)
    throw new WritError(
      'operation_conflict',
      `repeatOf: operation ${running.operationId} has not ended, so it cannot be repeated yet. Nothing was started. Wait for its end.`,
    );
  return undefined;
}

/**
 * Refuses to merge a call with an earlier one when the caller has written to the target in between. After
 * "open, close, open", the first open's success would be a false answer to the second.
 */
async function assertStillLast(db: Database, first: Operation): Promise<Operation> {
  const later = isOpen(first) ? undefined : await writeAfter(db, first);
  if (!later) return first;
  const { operationId, status } = first;
  throw new WritError(
    'operation_conflict',
    `This same call was made before, as operation ${operationId} (${status}), and you have written to ${later.target} since. Nothing was started now. If this was only a retry, do not call again. To have the effect a second time, call again with repeatOf: "${operationId}".`,
  );
}

async function assertNoDoubt(calls: Query): Promise<void> {
  const { operationId } = (await newest(calls.where(isUnknown))) ?? {};
  if (operationId)
    throw new WritError(
      'write_in_doubt',
      `This same call is in doubt as operation ${operationId}, and may have had its effect. Nothing was started. Wait for that operation, or have a person check the target and run \`writ resolve ${operationId}\`.`,
    );
}

async function newest(query: Query): Promise<Operation | undefined> {
  const row = await query.orderBy('createdAt', 'desc').limit(1).executeTakeFirst();
  return row && fromRow(row);
}
