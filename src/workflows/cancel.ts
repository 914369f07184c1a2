import { CancellationScope, defineSignal, setHandler, Trigger } from '@temporalio/workflow';
import { CANCEL_SIGNAL } from '../shared/temporal-names.js';
import { killActivities, local } from './activities.js';
import type { RunningOperation } from './on-host.js';
import { markHostStale, untilMoved } from './placement.js';

export interface Cancel {
  isRequested: boolean;
  /** Resolves when Temporal's own cancel or the `cancel` signal arrives. */
  requested: PromiseLike<void>;
}

/** A cancel stops the action, never the workflow: what the action made must still be saved and reported. */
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
  // A regular activity begins only after the local `requestCancel` has ended. A local step would race with it.
  const avoidLocalSteps = (): void => {
    operation.localHost = undefined;
  };
  if (cancel.isRequested) avoidLocalSteps();
  void CancellationScope.nonCancellable(async () => {
    await cancel.requested;
    avoidLocalSteps();
    await local.requestCancel(operation.key);
    await kill(operation);
    await afterwards();
  });
}

/** A move ends the call: only work that has not begun leaves a live host, and the recorded cancel keeps it from beginning. */
async function kill({ key, host: knownHost }: RunningOperation): Promise<void> {
  const host = knownHost || (await local.locate(key)).host;
  if (!host) return markHostStale();
  await untilMoved(() => killActivities(host).stop(key));
}
