import { workflowInfo } from '@temporalio/workflow';
import type { Observation } from '../shared/observation.js';
import type { OperationReference } from '../shared/temporal-names.js';
import { awaitOutcome, localActivities } from './activities.js';
import { type Cancel, onCancel, withCancel } from './cancel.js';
import { showDescription, showOutcome, showProgress } from './details.js';
import { handOverToReconciliation, handOverToSaga } from './hand-over.js';
import { setLabels, setStatusLabel } from './labels.js';
import type { RunningOperation } from './on-host.js';
import { listenForMoves } from './placement.js';
import { execute, persist, prepare, release, settle, verify } from './steps.js';

/** One operation, from request to Observation. The input is a request, or the gateway's reference to a request. */
export function execution(input: unknown): Promise<Observation> {
  listenForMoves();
  return withCancel(async (cancel) => {
    const admission = await localActivities.admit(input, workflowInfo().workflowId);
    setLabels(admission.labels);
    showDescription(admission.description);
    if (admission.role === 'answered') return admission.observation;
    if (admission.role === 'saga') return followSaga(admission, cancel);

    const { role, remaining, localHost, hasNews, isDuplicate } = admission;
    const operation: RunningOperation = { ...admission.operation, remaining, localHost };
    let isInDoubt = remaining.reconcile;
    onCancel(cancel, operation, async () => {
      if (isInDoubt) await handOverToReconciliation(operation);
    });

    // Only the `driver`, the workflow that owns the operation, runs its steps. A workflow for a repeat of the
    // request only waits for the outcome.
    if (role === 'driver') {
      const observation = await runSteps(operation);
      if (observation) return observation;
      isInDoubt = true;
    }
    // A driver gets here only if the effect is in doubt. `hasNews` means that a repeat of the request brought
    // a fresh ticket, which reconciliation needs before it can resend the write.
    if (role === 'driver' || hasNews) await handOverToReconciliation(operation);
    return waitForOutcome(operation.key, isDuplicate);
  })
    .then(setStatusLabel)
    .then(showOutcome);
}

/** Waits while another workflow takes the operation to its end, or to `unknown`. */
async function waitForOutcome(key: string, isDuplicate?: boolean): Promise<Observation> {
  showProgress('in another workflow, whose outcome this one waits for');
  const outcome = await awaitOutcome(key);
  if (outcome.status === 'unknown') showDescription(await localActivities.describe(key));
  return isDuplicate ? { ...outcome, duplicate: true } : outcome;
}

/** Has the `saga` workflow run a capability's steps, and waits for their outcome. */
async function followSaga(
  saga: OperationReference & { isDuplicate: boolean },
  cancel: Cancel,
): Promise<Observation> {
  const { key, isDuplicate } = saga;
  // Record an early cancel first, so that no step begins.
  if (cancel.isRequested) await localActivities.requestCancel(key);
  await handOverToSaga(saga);
  void cancel.requested.then(() => localActivities.requestCancel(key)).then(() => handOverToSaga(saga));
  return waitForOutcome(key, isDuplicate);
}

/** Takes an admitted operation through its lifecycle. Returns undefined when its effect is in doubt. */
export async function runSteps(operation: RunningOperation): Promise<Observation | undefined> {
  // Loop, because an operation starts over when a capability falls back to its next route, or when the
  // operation is reassigned to another host.
  do {
    await prepare(operation);
    await execute(operation);
  } while (operation.remaining?.execute);

  await persist(operation);
  await verify(operation);
  const observation = await settle(operation);
  if (observation) await release(operation);
  return observation;
}
