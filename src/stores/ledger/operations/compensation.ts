import type { Check } from '../../../request/check.js';
import { fillActionWithinTime, fillCheckWithinTime } from '../../../request/fill-within-time.js';
import { parseRoute } from '../../../request/request.js';
import { hasCode, WritError } from '../../../shared/errors.js';
import { sha256 } from '../../../shared/fingerprint.js';
import { asJson, type JsonObject } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import type { Database } from '../database/tables.js';
import type { Operation } from './operation.js';
import type { Operations } from './operations.js';
import { FINISHED, isIn } from './states.js';

/**
 * A longer operationId is replaced by its hash, so that adding `.undo-2` stays within an id's 200 characters.
 */
const LONGEST_STEM = 180;

export const cannotUndo = ({ operationId }: Operation, why: string): WritError =>
  new WritError('not_compensable', `Operation ${operationId} cannot be undone: ${why}.`);

/** `attempt` counts from 1. */
export function undoIdOf(operationId: string, attempt: number): string {
  const stem = operationId.length > LONGEST_STEM ? sha256(operationId) : operationId;
  return `${stem}.undo${attempt > 1 ? `-${attempt}` : ''}`;
}

/** Throws unless the operation has ended with an effect. */
export function assertUndoable(original: Operation): void {
  const effect = isIn(original, FINISHED) && !original.lostWrites ? original.observation.effect : 'unknown';
  if (effect === 'none') throw cannotUndo(original, 'it had no effect. Leave it as it is');
  if (effect === 'unknown')
    throw cannotUndo(original, 'its effect is not confirmed. Wait for it, or use `writ resolve` first');
}

/**
 * The request that undoes an operation. The undo of `refund-1` has the id `refund-1.undo`, so it runs once.
 * After an attempt that ended with no effect, the id becomes `refund-1.undo-2`, and so on.
 */
export async function compensationOf(operations: Operations, original: Operation): Promise<JsonObject> {
  const { key, operationId, runId, identity, state, outcome, saga, parentKey } = original;
  const refuse = (why: string): WritError => cannotUndo(original, why);
  if (parentKey) {
    const parent = await operations.get(parentKey);
    throw refuse(
      `it is a part of ${parent.operationId}, whose steps are undone together. Name that operation`,
    );
  }
  if (saga) throw refuse('it has steps, which one action does not undo. Use `writ compensate`');
  if (state === 'expired')
    throw refuse('retention has removed its request. Undo it with a request of your own');
  const route = await operations.routeOf(key);
  const { recovery, capability, binding, environment: parsed } = parseRoute(route);
  if (!recovery.compensation)
    throw refuse('it has no recovery.compensation. Undo it with a request of your own');
  assertUndoable(original);

  const attempts = await operations.compensationsOf(key);
  const failedAttempts = attempts.filter(
    (attempt) => isIn(attempt, FINISHED) && attempt.observation.effect === 'none',
  ).length;
  try {
    const values = { operationId, result: outcome?.result, input: capability?.input };
    // For a persistent environment, send only its id and network. The stored route also has the environment's
    // own settings, which a request is not allowed to set.
    const environment = binding
      ? { id: parsed.id, network: (route.environment as JsonObject).network }
      : route.environment;
    const { resourceBudget, timeoutMs } = route;
    const requester = { owner: original.tenant };
    const checks = recovery.compensation.expectedEvidence;
    const expectedEvidence: Check[] = [];
    for (const check of checks ?? [])
      expectedEvidence.push(await fillCheckWithinTime(requester, check, values));
    const request = {
      operationId: undoIdOf(operationId, failedAttempts + 1),
      compensates: operationId,
      ...(await fillActionWithinTime(requester, recovery.compensation, values)),
      expectedEvidence: checks && expectedEvidence,
      runId,
      identity,
      environment,
      resourceBudget,
      timeoutMs,
    };
    return asJson(request);
  } catch (error) {
    if (!hasCode(error, 'evidence_unavailable')) throw error;
    throw refuse(`${error.problem ?? error.message}. Undo it with a request of your own`);
  }
}

/**
 * Records on the original operation whether this undo succeeded. An undo whose evidence failed does not
 * count.
 */
export async function markUndone(
  db: Database,
  { compensates, operationId }: Operation,
  { effect, error }: Observation,
): Promise<void> {
  if (!compensates) return;
  const original = db.updateTable('operations').where('key', '=', compensates);
  if (effect === 'applied' && !error) await original.set({ undoneBy: operationId }).execute();
  else await original.set({ undoneBy: null }).where('undoneBy', '=', operationId).execute();
}
