import type { Observation } from '../shared/observation.js';
import type { Actor } from '../shared/record.js';
import type { ResolutionRequest } from '../shared/resolution.js';
import type { WaitOptions } from '../stores/ledger/database/changes.js';
import { now } from '../stores/ledger/database/tables.js';
import { isInReconciliation, type Operation } from '../stores/ledger/operations/operation.js';
import { FINISHED, isIn } from '../stores/ledger/operations/states.js';
import { resolveInSaga, retryFailedUndo } from '../stores/ledger/sagas/resolve.js';
import { nextActionOf, type SagaState } from '../stores/ledger/sagas/saga-state.js';
import type { GatewayDependencies } from './dependencies.js';
import { awaitOutcome } from './operation-lookup.js';

// `writ reconcile` and `writ resolve` for a saga: the operation that runs a capability's steps.

type Services = Pick<GatewayDependencies, 'ledger' | 'engine'>;
type Wait = WaitOptions & { timeoutMs: number };

/** Checks the step or undo that the saga waits for, or tries a failed undo again. */
export async function reconcileSaga(services: Services, state: SagaState, wait: Wait): Promise<Observation> {
  const { ledger, engine } = services;
  const deadline = Date.now() + wait.timeoutMs;
  const nextAction = nextActionOf(state);
  if (nextAction.kind === 'wait' && !isIn(nextAction.operation, FINISHED)) {
    const askedAt = now();
    if (isInReconciliation(nextAction.operation) || !(await engine.isOpen(nextAction.operation.workflowId)))
      await engine.reconcile(nextAction.operation);
    await awaitOutcome(ledger.operations, nextAction.operation.key, wait, askedAt);
  }
  await retryFailedUndo(ledger, state);
  await resume(services, state.operation);
  return awaitOutcome(ledger.operations, state.operation.key, { ...wait, timeoutMs: deadline - Date.now() });
}

/**
 * Resolves `named`, which is the saga or one of its steps or undos, and lets the saga go on. `idempotencyId`
 * keeps a retried call from resolving whatever the saga waits for next.
 */
export async function resolveSaga(
  services: Services,
  state: SagaState,
  named: Operation,
  input: { resolution: ResolutionRequest; who: string; actor: Actor },
  idempotencyId?: string,
): Promise<void> {
  const { ledger, engine } = services;
  const resolve = async (): Promise<void> => void (await resolveInSaga(ledger, state, named, input));
  await (idempotencyId ? ledger.apiCalls.once(named.tenant, idempotencyId, resolve) : resolve());
  for (const { operation } of state.runs)
    if (operation && isInReconciliation(operation) && !isIn(operation, FINISHED))
      await engine.reconcile(operation);
  await resume(services, state.operation);
}

/** Makes callers wait until the saga has advanced, so that they do not get its earlier `unknown`. */
async function resume({ ledger, engine }: Services, saga: Operation): Promise<void> {
  await ledger.sagas.retractUnknown(saga.key);
  if (!isIn(await ledger.operations.get(saga.key), FINISHED)) await engine.reconcile(saga);
}
