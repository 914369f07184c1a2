import {
  allHandlersFinished,
  condition,
  continueAsNew,
  defineSignal,
  getExternalWorkflowHandle,
  ParentClosePolicy,
  setHandler,
  startChild,
  workflowInfo,
} from '@temporalio/workflow';
import type { Awaited } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import {
  CANCEL_SIGNAL,
  EXECUTION_WORKFLOW,
  type OperationReference,
  type StepReference,
  WAKE_SIGNAL,
} from '../shared/temporal-names.js';
import { localActivities } from './activities.js';
import { withCancel } from './cancel.js';
import { showOutcome, showWithLabels } from './details.js';
import { handOverToReconciliation } from './hand-over.js';
import { setStatusLabel } from './labels.js';
import { acceptResolutions } from './resolve.js';

const { nextStep, nextUndo, settleSaga, requestCancel } = localActivities;

/** The pauses between reads of the ledger. They only cover a wake signal that was lost. */
const FIRST_POLL_MS = 2000;
const LONGEST_POLL_MS = 600_000;

/**
 * Runs a capability's steps in order and, if one fails, undoes them newest first. Each step and each undo is an
 * operation of its own, in a child `execution` workflow. The ledger says which is next, so this workflow can
 * start over at any time.
 */
export function saga({ key }: OperationReference): Promise<Observation> {
  return withCancel(async (cancel) => {
    let isCancelRecorded = false;
    const { waitFor, wake } = waiting(key, () => cancel.isRequested && !isCancelRecorded);
    setHandler(defineSignal(WAKE_SIGNAL), wake);
    acceptResolutions(key, wake);
    void cancel.requested
      .then(() => requestCancel(key))
      .then(() => {
        isCancelRecorded = true;
        wake();
      });

    for (let step = await nextStep(key); step; step = await nextStep(key)) await waitFor(step);
    for (let undo = await nextUndo(key); undo; undo = await nextUndo(key)) await waitFor(undo);
    const observation = await settleSaga(key);
    await condition(allHandlersFinished);
    return showOutcome(setStatusLabel(observation));
  });
}

/**
 * `waitFor` starts or cancels the child workflow of a step or an undo as needed, and then pauses until `wake` is
 * called or the next read of the ledger is due. It does not continue as new while `isCancelling`, which would lose the cancel.
 */
function waiting(
  key: string,
  isCancelling: () => boolean,
): { waitFor(awaited: Awaited): Promise<void>; wake(): void } {
  const [started, cancelled] = [new Set<string>(), new Set<string>()];
  let isWoken = false;
  let pollMs = FIRST_POLL_MS;
  return {
    wake() {
      isWoken = true;
    },
    async waitFor({ child, description }) {
      showWithLabels(description);
      if (child?.needsWorkflow && !started.has(child.key)) {
        started.add(child.key);
        pollMs = FIRST_POLL_MS;
        await start(child);
      }
      if (child?.isCancelled && !cancelled.has(child.key)) {
        cancelled.add(child.key);
        await getExternalWorkflowHandle(child.workflowId)
          .signal(CANCEL_SIGNAL)
          // The child's workflow ends when its operation is unknown.
          .catch(() => handOverToReconciliation(child, child.summary));
      }
      if (!(await condition(() => isWoken, pollMs))) pollMs = Math.min(2 * pollMs, LONGEST_POLL_MS);
      isWoken = false;
      if (workflowInfo().continueAsNewSuggested && allHandlersFinished() && !isCancelling())
        await continueAsNew({ key });
    },
  };
}

async function start({ key, workflowId, summary }: NonNullable<Awaited['child']>): Promise<void> {
  await startChild(EXECUTION_WORKFLOW, {
    workflowId,
    args: [{ stepKey: key } satisfies StepReference],
    staticSummary: summary,
    workflowTaskTimeout: '5s',
    // A step must still save its files and report its result if this workflow is terminated or reset.
    parentClosePolicy: ParentClosePolicy.ABANDON,
    // The start fails if an earlier run of this workflow has started the child.
  }).catch(() => {});
}
