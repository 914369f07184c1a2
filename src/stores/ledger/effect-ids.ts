import { WritError } from '../../shared/errors.js';
import { fingerprintOf } from '../../shared/fingerprint.js';
import type { EffectIdentity } from '../../shared/repeats.js';
import { fromRow, mayHaveEffect, type Operation } from './operation.js';
import type { Database } from './tables.js';
import { writeAfter } from './writes.js';

// Decides whether a capability's call is new, or repeats an earlier operation.

const repeatIdOf = ({ callId, repeatOf }: EffectIdentity): string | undefined =>
  repeatOf && fingerprintOf({ callId, repeatOf });

/** In a fixed order, so that two admissions cannot deadlock. */
const idsOf = (effect: EffectIdentity): string[] =>
  [effect.keyId, effect.callId, repeatIdOf(effect)].filter((id) => id !== undefined);

const isUnknown = ({ status, doubtedAt, lostWrites }: Operation): boolean =>
  status === 'unknown' || doubtedAt !== undefined || lostWrites !== undefined;

const isOpen = (operation: Operation): boolean => !operation.finishedAt || isUnknown(operation);

/** Holds the effect's rows until the transaction ends. Of two calls that arrive at once, the second then sees the first. */
export async function lockEffect(db: Database, effect: EffectIdentity): Promise<void> {
  const { tenant } = effect.identity;
  for (const id of idsOf(effect))
    await db
      .insertInto('effectIds')
      .values({ tenant, id })
      .onConflict((conflict) => conflict.columns(['tenant', 'id']).doUpdateSet({ tenant }))
      .execute();
}

export async function claimEffect(db: Database, effect: EffectIdentity, operationKey: string): Promise<void> {
  for (const id of idsOf(effect))
    await db
      .updateTable('effectIds')
      .set({ operationKey, inputId: id === effect.keyId ? effect.inputId : null })
      .where((row) => row.and({ tenant: effect.identity.tenant, id }))
      .execute();
}

/** The operation that the call repeats. Undefined for a new call. It throws for one that is neither. */
export async function findFirst(db: Database, effect: EffectIdentity): Promise<Operation | undefined> {
  const { keyId, inputId, capability, windowMs, isIdGenerated } = effect;
  const keyed = await holderOf(db, effect, keyId);
  if (keyed && keyed.inputId === inputId) return keyed.operation;
  if (keyed)
    throw new WritError(
      'operation_conflict',
      `${capability} has one effect for each key, and operation ${keyed.operation.operationId} holds this key with another input. Nothing was started. Read that operation; only undoing it frees the key.`,
    );
  const first = windowMs === undefined ? undefined : await findSameCall(db, effect, windowMs);
  if (!first && isIdGenerated) await assertNoDoubt(db, effect);
  return first;
}

async function findSameCall(
  db: Database,
  effect: EffectIdentity,
  windowMs: number,
): Promise<Operation | undefined> {
  const latest = (await holderOf(db, effect, effect.callId))?.operation;
  if (effect.repeatOf === undefined) {
    const isRecent =
      latest && (isOpen(latest) || Date.now() < Date.parse(String(latest.finishedAt)) + windowMs);
    return isRecent ? assertStillLast(db, latest) : undefined;
  }
  const repeat = await holderOf(db, effect, repeatIdOf(effect));
  if (repeat) return assertStillLast(db, repeat.operation);
  const named = await db
    .selectFrom('operations')
    .selectAll()
    .where((row) =>
      row.and({ tenant: effect.identity.tenant, callId: effect.callId, operationId: effect.repeatOf }),
    )
    .where('status', '!=', 'rejected')
    .executeTakeFirst();
  if (!named)
    throw new WritError(
      'operation_conflict',
      `repeatOf: ${effect.repeatOf} is no earlier operation of this same call. Nothing was started. Leave repeatOf out.`,
    );
  const open = [fromRow(named), latest].find((one) => one && isOpen(one));
  if (open && isUnknown(open)) throw callInDoubt(open.operationId);
  if (open)
    throw new WritError(
      'operation_conflict',
      `repeatOf: operation ${open.operationId} has not ended, so it cannot be repeated yet. Nothing was started. Wait for its end.`,
    );
  return undefined;
}

/** After open, close and open, the first open's success would be a false answer to the second. */
async function assertStillLast(db: Database, first: Operation): Promise<Operation> {
  const later = isOpen(first) ? undefined : await writeAfter(db, first);
  if (!later) return first;
  const { operationId, status } = first;
  throw new WritError(
    'operation_conflict',
    `This same call was made before, as operation ${operationId} (${status}), and you have written to ${later.target} since. Nothing was started now. If this was only a retry, do not call again. To have the effect a second time, call again with repeatOf: "${operationId}".`,
  );
}

/** A capability often sends its operationId, so comparing the writes themselves would miss this. */
async function assertNoDoubt(db: Database, { identity: { tenant }, callId }: EffectIdentity): Promise<void> {
  const inDoubt = await db
    .selectFrom('operations')
    .select('operationId')
    .where((row) => row.and({ tenant, callId }))
    .where((row) =>
      row.or([
        row('status', '=', 'unknown'),
        row('doubtedAt', 'is not', null),
        row('lostWrites', 'is not', null),
      ]),
    )
    .executeTakeFirst();
  if (inDoubt) throw callInDoubt(inDoubt.operationId);
}

const callInDoubt = (operationId: string): WritError =>
  new WritError(
    'write_in_doubt',
    `This same call is in doubt as operation ${operationId}, and may have had its effect. Nothing was started. Wait for that operation, or have a person check the target and run \`writ resolve ${operationId}\`.`,
  );

async function holderOf(
  db: Database,
  { identity: { tenant } }: EffectIdentity,
  id: string | undefined,
): Promise<{ operation: Operation; inputId: string | null } | undefined> {
  if (id === undefined) return undefined;
  const found = await db
    .selectFrom('effectIds')
    .innerJoin('operations', 'operations.key', 'effectIds.operationKey')
    .selectAll('operations')
    .select('inputId')
    .where('effectIds.tenant', '=', tenant)
    .where('id', '=', id)
    .executeTakeFirst();
  if (!found) return undefined;
  const { inputId, ...row } = found;
  const operation = fromRow(row);
  return mayHaveEffect(operation) ? { operation, inputId } : undefined;
}
