import {
  ApplicationFailure,
  allHandlersFinished,
  CancellationScope,
  condition,
  continueAsNew,
  defineSignal,
  defineUpdate,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { Observation } from '../shared/observation.js';
import { LOOK_SIGNAL, type OperationReference, RESOLVE_UPDATE } from '../shared/temporal-names.js';
import { forwardCancel, withCancel } from './cancel.js';
import { labelEnd } from './labels.js';
import { followMoves } from './placement.js';
import { advance, awaitOutcome, conclude, local, onHost } from './steps.js';

/**
 * Sees an operation through from wherever the ledger says it is: one in doubt, or one whose own
 * workflow is gone. It stays open until the operation has ended.
 */
export function reconciliation(operation: OperationReference): Promise<Observation> {
  followMoves();
  return withCancel(async (cancel) => {
    let hasNews = false;
    let isCancelling = false;
    const wake = (): void => {
      hasNews = true;
    };
    setHandler(defineSignal(LOOK_SIGNAL), wake);
    setHandler(defineUpdate<Observation, [unknown]>(RESOLVE_UPDATE), (ruling) =>
      CancellationScope.nonCancellable(async () => {
        const refusal = await local.resolve(operation.key, ruling);
        if (refusal) throw ApplicationFailure.nonRetryable(refusal.message, refusal.code);
        wake();
        return awaitOutcome(operation.key);
      }),
    );
    void CancellationScope.nonCancellable(async () => {
      await cancel;
      isCancelling = true;
      await forwardCancel(cancel, operation);
      isCancelling = false;
      wake();
    });

    for (;;) {
      hasNews = false;
      const remaining = await advance(operation, await onHost('reconcile', operation));
      const observation = await conclude(operation, remaining);
      if (observation) {
        await condition(allHandlersFinished);
        return labelEnd(observation);
      }
      const { pauseMs } = remaining;
      if (pauseMs) await condition(() => hasNews, pauseMs);
      else if (pauseMs === null) await condition(() => hasNews);
      if (workflowInfo().continueAsNewSuggested && allHandlersFinished() && !isCancelling)
        await continueAsNew(operation);
    }
  });
}
