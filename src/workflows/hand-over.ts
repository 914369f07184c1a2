import {
  type ChildWorkflowOptions,
  getExternalWorkflowHandle,
  ParentClosePolicy,
  startChild,
} from '@temporalio/workflow';
import {
  type OperationReference,
  RECONCILIATION_WORKFLOW,
  reconciliationId,
  SAGA_WORKFLOW,
  sagaId,
  WAKE_SIGNAL,
} from '../shared/temporal-names.js';
import { shownSummary } from './details.js';
import { labelsForReconciliation } from './labels.js';

/**
 * Starts or wakes the operation's `reconciliation` workflow, which finds out whether a write in doubt
 * happened. That workflow keeps running after this one ends, so that no caller has to wait for it.
 */
export const handOverToReconciliation = (
  { key, host, workflowIdPrefix }: OperationReference,
  staticSummary = shownSummary(),
): Promise<void> =>
  startOrWake(RECONCILIATION_WORKFLOW, {
    workflowId: reconciliationId({ key, workflowIdPrefix }),
    staticSummary,
    args: [{ key, host }],
    typedSearchAttributes: labelsForReconciliation(),
  });

/** Starts or wakes the `saga` workflow, which goes on after a caller has been told that a step is unknown. */
export const handOverToSaga = ({ key, workflowIdPrefix }: OperationReference): Promise<void> =>
  startOrWake(SAGA_WORKFLOW, {
    workflowId: sagaId({ key, workflowIdPrefix }),
    staticSummary: shownSummary(),
    args: [{ key }],
    workflowTaskTimeout: '5s',
  });

async function startOrWake(
  workflow: string,
  options: ChildWorkflowOptions & { workflowId: string; args: unknown[] },
): Promise<void> {
  await startChild(workflow, { ...options, parentClosePolicy: ParentClosePolicy.ABANDON })
    // The start fails if the workflow is open already, and then it only needs waking.
    .catch(() => getExternalWorkflowHandle(options.workflowId).signal(WAKE_SIGNAL))
    // The signal fails if the workflow has just ended, and then nothing is left to do.
    .catch(() => {});
}
