import {
  allHandlersFinished,
  condition,
  continueAsNew,
  defineSignal,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { Observation } from '../shared/observation.js';
import { type OperationReference, WAKE_SIGNAL } from '../shared/temporal-names.js';
import { localActivities } from './activities.js';
import { onCancel, withCancel } from './cancel.js';
import { showOutcome, showWithLabels } from './details.js';
import { runSteps } from './execution.js';
import { setStatusLabel } from './labels.js';
import type { RunningOperation } from './on-host.js';
import { listenForMoves } from './placement.js';
import { acceptResolutions } from './resolve.js';
import { reconcile } from './steps.js';

/**
 * Finishes an operation, starting from its state in the ledger. This takes over an operation whose effect is
 * in doubt, or whose `execution` workflow is gone, and stays open until the operation has ended.
 */
export function reconciliation(reference: OperationReference): Promise<Observation> {
  listenForMoves();
  return withCancel(async (cancel) => {
    const operation: RunningOperation = { ...reference };
    let isWoken = false;
    let isCancelDone = false;
    const wake = (): void => {
      isWoken = true;
    };
    // This signal ends the pause below, so that the `reconcile` step runs again now. `writ reconcile` sends
    // it, for example.
    setHandler(defineSignal(WAKE_SIGNAL), wake);
    acceptResolutions(operation.key, wake);
    onCancel(cancel, operation, () => {
      isCancelDone = true;
      wake();
    });

    const describe = async (): Promise<void> => showWithLabels(await localActivities.describe(operation.key));

    await describe();
    for (;;) {
      isWoken = false;
      await reconcile(operation);
      const observation = await runSteps(operation);
      if (observation) {
        await condition(allHandlersFinished);
        return showOutcome(setStatusLabel(observation));
      }
      await describe();
      // The last step returned how long to pause. A number is the time until the next lookup at the target.
      // Null means that no lookup is planned, so wait for a signal, a resolution or a cancel. Undefined means
      // go on at once.
      const pauseMs = operation.remaining?.pauseMs;
      if (pauseMs) await condition(() => isWoken, pauseMs);
      else if (pauseMs === null) await condition(() => isWoken);
      const isCancelling = cancel.isRequested && !isCancelDone;
      if (workflowInfo().continueAsNewSuggested && allHandlersFinished() && !isCancelling)
        await continueAsNew({ key: operation.key, host: operation.host });
    }
  });
}
