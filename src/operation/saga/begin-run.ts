import { needsOf } from '../../request/needs.js';
import { parseRouteWithinTime } from '../../request/parse-within-time.js';
import { filledRouteOf } from '../../request/step-routes.js';
import { placeOrEnqueue } from '../../scheduling/queue.js';
import { hasCode, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { JsonObject } from '../../shared/json.js';
import { stepWorkflowId } from '../../shared/temporal-names.js';
import type { Database } from '../../stores/ledger/database/tables.js';
import type { Operation, OperationChanges, SagaRun } from '../../stores/ledger/operations/operation.js';
import { IN_QUEUE } from '../../stores/ledger/operations/queue.js';
import { type NextAction, resultsOf, type SagaState } from '../../stores/ledger/sagas/saga-state.js';
import { SagaChanged } from '../../stores/ledger/sagas/sagas.js';
import { checkRoute } from '../admission/feasible.js';
import type { ControlDependencies } from '../dependencies.js';
import { titleOf } from './observation.js';

/** A longer operationId is replaced by its hash, so that the ids of its steps stay within 200 characters. */
const LONGEST_STEM = 140;

type Beginning = Extract<NextAction, { kind: 'step' | 'undo' }>;

/**
 * Admits the next step or undo as an operation of its own, under the saga's ticket. If it cannot be admitted,
 * this records why. Does nothing if the saga has changed since it was read.
 */
export async function beginRun(
  deps: ControlDependencies,
  state: SagaState,
  nextAction: Beginning,
): Promise<void> {
  const run: SagaRun = { name: nextAction.step.name, isUndo: nextAction.kind === 'undo' || undefined };
  try {
    await admitRun(deps, state, nextAction, run);
  } catch (error) {
    if (error instanceof SagaChanged) return;
    if (!(error instanceof WritError) || error.code === 'store_unavailable') throw error;
    await deps.ledger.sagas.update(state, { runs: [...state.saga.runs, { ...run, refusal: error.failure }] });
  }
}

async function admitRun(
  deps: ControlDependencies,
  state: SagaState,
  nextAction: Beginning,
  run: SagaRun,
): Promise<void> {
  const { ledger, tickets, egress, quotas } = deps;
  const {
    key: parentKey,
    tenant,
    runId,
    identity,
    ticket,
    fingerprint,
    traceparent,
    compensates,
  } = state.operation;
  const position = state.runs.length;
  const operationId = await freeIdOf(deps, state.operation, run);
  // The undo of a whole call was filled in before policy saw it.
  const filled = compensates
    ? nextAction.route
    : await filledRouteOf({ owner: tenant }, nextAction.route, resultsOf(state.steps));
  const route: JsonObject = { ...filled, operationId };
  const request = await parseRouteWithinTime(route);
  const needs = needsOf(request, egress.settings.targets);
  tickets.assertCovers(ticket, needs.grant);
  const requirements = await checkRoute(deps, identity, request);

  const place = async (db: Database): Promise<OperationChanges> => {
    const queue = await ledger.queue.lockIn(db);
    await ledger.sagas.addRunIn(db, state, run, `Running ${titleOf(run)}`);
    const candidate = { tenant, runId, requirements, isUrgent: false, opensEnvironment: false };
    return placeOrEnqueue(queue, quotas, candidate).catch((error) => {
      // A full queue refuses new work. It must not leave work half done.
      if (position === 0 || !hasCode(error, 'quota_exceeded')) throw error;
      return { slot: 'waiting', progress: IN_QUEUE };
    });
  };
  const workflowId = stepWorkflowId(tenant, operationId, parentKey, position);
  const operation = await ledger.operations.admit(
    {
      tenant,
      operationId,
      runId,
      actionType: request.actionType,
      fingerprint,
      identity,
      ticket,
      workflowId,
      traceparent,
      requirements,
      parentKey,
      position,
      compensates: run.isUndo ? nextAction.step.operation?.key : undefined,
    },
    (await ledger.operations.requestOf(parentKey)).request,
    needs.grant.targets,
    [route],
    place,
  );
  // Another request took the id just now. The saga's next try chooses another id.
  if (operation.workflowId !== workflowId) return;
  if (!operation.host) ledger.queue.announce();
  ledger.changes.announce(parentKey);
  deps.telemetry.admitted(operation);
  await deps.fault('admit.after-record', operationId);
}

/**
 * `ID.NAME` for a step, and `ID.NAME.undo` for its undo. An id that is in use is passed over, so no caller can
 * block a step, or stand in for one, by taking its id first.
 */
async function freeIdOf(
  { ledger }: ControlDependencies,
  { tenant, operationId: ownId, compensates }: Operation,
  { name, isUndo }: SagaRun,
): Promise<string> {
  const callId = compensates ? (await ledger.operations.get(compensates)).operationId : ownId;
  const base = `${callId.length > LONGEST_STEM ? sha256(callId) : callId}.${name}${isUndo ? '.undo' : ''}`;
  for (let count = 1; ; count++) {
    // No step's name has a "~", so the id of one step is never that of another.
    const id = count === 1 ? base : `${base}${isUndo ? '-' : '~'}${count}`;
    if (await ledger.sagas.isFree(tenant, id)) return id;
  }
}
