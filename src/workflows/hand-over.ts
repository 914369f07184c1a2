import { getExternalWorkflowHandle, ParentClosePolicy, startChild } from '@temporalio/workflow';
import {
  type OperationReference,
  RECONCILIATION_WORKFLOW,
  reconciliationId,
  WAKE_SIGNAL,
} from '../shared/temporal-names.js';
import { labelsForReconciliation } from './labels.js';

/**
 * Starts or wakes the operation's `reconciliation` workflow, which finds out whether a write in doubt
 * happened. That workflow keeps running after this one ends, so that no caller has to wait for it.
 */
export async function handOverToReconciliation({ key, host }: OperationReference): Promise<void> {
  const workflowId = reconciliationId(key);
  await startChild(RECONCILIATION_WORKFLOW, {
    workflowId,
    args: [{ key, host }],
    parentClosePolicy: ParentClosePolicy.ABANDON,
    typedSearchAttributes: labelsForReconciliation(),
  })
    // The start fails if the workflow is open already, and then it only needs waking.
    .catch(() => getExternalWorkflowHandle(workflowId).signal(WAKE_SIGNAL))
    // The signal fails if the workflow has just ended, and then nothing is left to do.
    .catch(() => {});
}
