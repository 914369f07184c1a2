import type { SelectQueryBuilder } from 'kysely';
import type { EffectIdentity } from '../../../request/repeats.js';
import { WritError } from '../../../shared/errors.js';
import type { Database, Tables } from '../database/tables.js';
import { fromRow, type Operation } from './operation.js';
import type { Guard } from './row-updater.js';
import { FINISHED, IN_DOUBT, isIn, UNFINISHED } from './states.js';
import { findLaterWrite } from './writes.js';

// Decides whether a call of a capability is new, or duplicates an earlier operation. Two hashes can match:
// `keyId`, of the business key (such as an order id), and `callId`, of the caller, capability and input.

type Query = SelectQueryBuilder<Tables, 'operations', Tables['operations']>;

/**
 * Matches operations that have had an effect, or may yet have one. Only these count as originals: after an
 * operation that was rejected, was undone or changed nothing, the same call runs again.
 */
export const mayHaveEffect: Guard = (row) =>
  row.and([
    row('status', '!=', 'rejected'),
    row('undoneBy', 'is', null),
    row.or([row('effect', 'is', null), row('effect', '!=', 'none'), row('lostWrites', 'is not', null)]),
  ]);

const isUnknown: Guard = (row) =>
  row.or([row('status', '=', 'unknown'), row('state', 'in', IN_DOUBT), row('lostWrites', 'is not', null)]);

const isUnsettled = (operation: Operation): boolean =>
  !isIn(operation, FINISHED) || operation.lostWrites !== undefined;

/**
 * Locks the call's rows in `effectIds` until the transaction ends, so that the second of two concurrent calls
 * sees the first call's operation.
 */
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

/**
 * The earlier operation that the call duplicates, or undefined for a new call. Throws `operation_conflict` if
 * the call can be neither merged nor run, such as when it uses the same business key with different input.
 * Throws `write_in_doubt` if running it could repeat a call whose outcome is unknown.
 */
export async function findOriginalCall(db: Database, effect: EffectIdentity): Promise<Operation | undefined> {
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
  const original = windowMs === undefined ? undefined : await findSameCall(calls, effect, windowMs);
  if (original) return assertNoWriteSince(db, original);
  // Refuse a call with a generated id while the same call is in doubt. Comparing the outgoing writes would
  // miss this retry, because a capability often puts the operationId, which is new, in its write.
  if (isIdGenerated) await assertNoDoubt(calls);
  return undefined;
}

/**
 * The newest identical call that has not ended, is in doubt, or ended within `windowMs`. With `repeatOf`, the
 * caller wants that operation's effect a second time, so only a call with the same `repeatOf` matches.
 */
async function findSameCall(
  calls: Query,
  { repeatOf }: EffectIdentity,
  windowMs: number,
): Promise<Operation | undefined> {
  const withEffect = calls.where(mayHaveEffect);
  if (repeatOf === undefined) {
    const latest = await newest(withEffect);
    const isRecent =
      latest && (isUnsettled(latest) || Date.now() < Date.parse(String(latest.finishedAt)) + windowMs);
    return isRecent ? latest : undefined;
  }
  const repeat = await newest(withEffect.where('repeatOf', '=', repeatOf));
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
async function assertNoWriteSince(db: Database, original: Operation): Promise<Operation> {
  const later = isUnsettled(original) ? undefined : await findLaterWrite(db, original);
  if (!later) return original;
  const { operationId, status } = original;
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
