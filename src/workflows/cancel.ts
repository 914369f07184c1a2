import { CancellationScope, defineSignal, setHandler, Trigger } from '@temporalio/workflow';
import { CANCEL_SIGNAL } from '../shared/temporal-names.js';
import { killActivities, localActivities } from './activities.js';
import type { RunningOperation } from './on-host.js';
import { markHostStale, untilMoved } from './placement.js';

export interface Cancel {
  isRequested: boolean;
  /** Resolves when Temporal's own cancel or the `cancel` signal arrives. */
  requested: PromiseLike<void>;
}

/**
 * Runs a workflow's body so that a cancel cannot interrupt it, and is only reported through `cancel`. A
 * cancel must stop the action but not the workflow, which still has to save the action's files and report the
 * result.
 */
export function withCancel<T>(work: (cancel: Cancel) => Promise<T>): Promise<T> {
  const outer = CancellationScope.current();
  return CancellationScope.nonCancellable(() => {
    const requested = new Trigger<void>();
    const cancel = { isRequested: false, requested };
    const request = (): void => {
      cancel.isRequested = true;
      requested.resolve();
    };
    setHandler(defineSignal(CANCEL_SIGNAL), request);
    outer.cancelRequested.catch(request);
    return work(cancel);
  });
}

/** When a cancel arrives: records it in the ledger, kills the action's processes, and then calls `afterwards`. */
export function onCancel(cancel: Cancel, operation: RunningOperation, afterwards: () => unknown): void {
  // After a cancel, run steps only as regular activities, which begin after the local activity
  // `requestCancel` has ended. A step that ran as a local activity could start the action before the cancel
  // is recorded.
  const avoidLocalSteps = (): void => {
    operation.localHost = undefined;
  };
  if (cancel.isRequested) avoidLocalSteps();
  void CancellationScope.nonCancellable(async () => {
    await cancel.requested;
    avoidLocalSteps();
    await localActivities.requestCancel(operation.key);
    await kill(operation);
    await afterwards();
  });
}

/**
 * Asks the operation's host to kill its processes. If the operation is reassigned meanwhile, the new host
 * needs no kill: only work that has not begun is taken from a live host, and the recorded cancel keeps that
 * work from beginning.
 */
async function kill({ key, host: knownHost }: RunningOperation): Promise<void> {
  const host = knownHost || (await localActivities.locate(key)).host;
  if (!host) return markHostStale();
  await untilMoved(() => killActivities(host).stop(key));
}
