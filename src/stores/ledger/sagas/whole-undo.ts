import type { CapabilityCall, CapabilityUse } from '../../../request/request.js';
import { filledRouteOf } from '../../../request/step-routes.js';
import { hasCode, WritError } from '../../../shared/errors.js';
import { fingerprintOf } from '../../../shared/fingerprint.js';
import { asJson, type JsonObject } from '../../../shared/json.js';
import type { Ledger } from '../ledger.js';
import { assertUndoable, cannotUndo, compensationOf, undoIdOf } from '../operations/compensation.js';
import type { Operation } from '../operations/operation.js';
import { FINISHED, isIn } from '../operations/states.js';
import { isStanding, resultsOf, type StepState } from './saga-state.js';

type Stores = Pick<Ledger, 'operations' | 'sagas'>;

interface WholeUndo {
  /** A call of the same capability, with `compensates`. */
  request: JsonObject;
  /** The undos that are left, filled in, in the order of their steps. */
  routes: JsonObject[];
  /** The steps whose effect stays. */
  kept: string[];
}

/**
 * What `writ compensate` runs for a call of a capability with steps. The undos come from the ledger, so a
 * later edit of writ.yaml does not change them.
 */
async function wholeUndoOf(ledger: Stores, original: Operation): Promise<WholeUndo> {
  const { operations, sagas } = ledger;
  const { key, operationId, runId, identity, tenant } = original;
  if (original.compensates)
    throw cannotUndo(
      original,
      'it is an undo itself. To undo what it left, name the operation that it was for',
    );
  if (!isIn(original, FINISHED))
    throw cannotUndo(original, 'it has not ended. Read it with `writ get`, which says what it waits for');
  assertUndoable(original);
  const { actionPayload } = (await operations.requestOf(key)).request;
  const attempts = await operations.compensationsOf(key);
  const requestOf = (id: string): JsonObject =>
    asJson({
      operationId: id,
      compensates: operationId,
      actionType: 'capability',
      actionPayload,
      runId,
      identity,
    });
  const repeat = async (attempt: Operation): Promise<WholeUndo> => {
    const { routes } = await operations.requestOf(attempt.key);
    if (!routes) throw cannotUndo(original, 'retention has removed its undo. Read it with `writ get`');
    return { request: requestOf(attempt.operationId), routes, kept: attempt.saga?.kept ?? [] };
  };
  const latest = attempts.at(-1);
  if (latest && (!isIn(latest, FINISHED) || original.undoneBy)) return repeat(latest);

  const { saga, steps } = await sagas.stateOf(original);
  // A step that a restored ledger shows as not begun may have run after the backup.
  const mayHaveRun = (step: StepState): boolean =>
    Boolean(saga.isRestored && !saga.failure && !step.operation);
  const id = undoIdOf(operationId, attempts.length + 1);
  const routes: JsonObject[] = [];
  const kept: string[] = [];
  for (const step of steps.filter((one) => isStanding(one) || mayHaveRun(one))) {
    const { name, undoRoute, operation } = step;
    if (operation?.state === 'expired')
      throw cannotUndo(original, 'retention has removed its steps. Undo it with a request of your own');
    // An undo that had an effect is never sent again, even if its evidence failed.
    const wasSent =
      operation && (await operations.compensationsOf(operation.key)).some(({ effect }) => effect !== 'none');
    if (!undoRoute || !operation || wasSent) {
      kept.push(name);
      continue;
    }
    const route = await filledRouteOf({ owner: tenant }, undoRoute, resultsOf(steps)).catch((error) => {
      if (!hasCode(error, 'evidence_unavailable')) throw error;
      throw cannotUndo(original, `${error.problem ?? error.message}. Undo it with a request of your own`);
    });
    const use = route.capability as unknown as CapabilityUse;
    const capability = { ...use, step: { ...use.step, undoes: operation.key } };
    routes.push(asJson({ ...route, operationId: id, capability }));
  }
  if (routes.length > 0) return { request: requestOf(id), routes, kept };
  if (latest) return repeat(latest);
  throw cannotUndo(
    original,
    `no undo is left to run for ${kept.join(', ') || 'it'}. Undo it with a request of your own`,
  );
}

/** The request that undoes an operation, whether or not that has steps. */
export async function undoRequestOf(ledger: Stores, original: Operation): Promise<JsonObject> {
  return original.saga
    ? (await wholeUndoOf(ledger, original)).request
    : compensationOf(ledger.operations, original);
}

export type RequestedUndo = WholeUndo & { original: Operation };

/** The undo that a capability call with `compensates` asks for. The call must be the one that Writ built. */
export async function requestedUndoOf(
  ledger: Stores,
  tenant: string,
  sent: JsonObject,
  { compensates, preconditions, expectedEvidence }: CapabilityCall,
): Promise<RequestedUndo> {
  const original = await ledger.operations.find(tenant, String(compensates));
  const undo = original?.saga && (await wholeUndoOf(ledger, original));
  const hashOf = ({ operationId, actionPayload }: JsonObject): string =>
    fingerprintOf({ operationId, actionPayload });
  const hasChecks = preconditions.length + expectedEvidence.length > 0;
  if (undo && !hasChecks && hashOf(undo.request) === hashOf(sent)) return { ...undo, original };
  throw new WritError(
    'not_compensable',
    `This is not the compensation of ${compensates}. Use \`writ compensate\`.`,
  );
}
