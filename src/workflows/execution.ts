import {
  CancellationScope,
  getExternalWorkflowHandle,
  ParentClosePolicy,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import type { Remaining } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import { LOOK_SIGNAL, type OperationReference, reconciliationId } from '../shared/temporal-names.js';
import { forwardCancel, withCancel } from './cancel.js';
import { label, labelEnd, labelsOfDoubt } from './labels.js';
import { followMoves } from './placement.js';
import { reconciliation } from './reconciliation.js';
import { advance, awaitOutcome, conclude, local } from './steps.js';

/** One operation, from request to Observation. The input is a request, or the gateway's reference to one. */
export function execution(input: unknown): Promise<Observation> {
  followMoves();
  return withCancel(async (cancel) => {
    const admission = await local.admit(input, workflowInfo().workflowId);
    if (admission.labels) label(admission.labels);
    if (admission.role === 'answered') return admission.observation;
    const { operation, role, remaining, hasNews } = admission;
    let isInDoubt = remaining.reconcile;
    void CancellationScope.nonCancellable(async () => {
      await forwardCancel(cancel, operation);
      if (isInDoubt) await handOver(operation);
    });
    const observation = role === 'driver' ? await drive(operation, remaining) : undefined;
    if (observation) return observation;
    isInDoubt ||= role === 'driver';
    if (role === 'driver' || hasNews) await handOver(operation);
    const outcome = await awaitOutcome(operation.key);
    return admission.isDuplicate ? { ...outcome, duplicate: true as const } : outcome;
  }).then(labelEnd);
}

/** Undefined when the outcome is in doubt. */
async function drive(operation: OperationReference, atFirst: Remaining): Promise<Observation | undefined> {
  return conclude(operation, await advance(operation, atFirst));
}

/** Reconciliation outlives this workflow, so that no caller has to wait for it. */
async function handOver(operation: OperationReference): Promise<void> {
  const workflowId = reconciliationId(operation.key);
  const options = { workflowId, parentClosePolicy: ParentClosePolicy.ABANDON };
  // If it is open already it is woken, and if it has just ended there is nothing to do.
  await startChild(reconciliation, { ...options, args: [operation], typedSearchAttributes: labelsOfDoubt() })
    .catch(() => getExternalWorkflowHandle(workflowId).signal(LOOK_SIGNAL))
    .catch(() => {});
}
