import { CancellationScope, defineSignal, setHandler, Trigger } from '@temporalio/workflow';
import { CANCEL_SIGNAL, type OperationReference } from '../shared/temporal-names.js';
import { local, stop } from './steps.js';

/** A cancel stops the action, never the workflow: what was made must still be saved and reported. */
export function withCancel<T>(work: (cancel: PromiseLike<void>) => Promise<T>): Promise<T> {
  const outer = CancellationScope.current();
  return CancellationScope.nonCancellable(() => {
    const cancel = new Trigger<void>();
    setHandler(defineSignal(CANCEL_SIGNAL), () => cancel.resolve());
    outer.cancelRequested.catch(() => cancel.resolve());
    return work(cancel);
  });
}

/** Resolves once a cancel has come, is in the ledger, and has ended the action's processes. */
export async function forwardCancel(cancel: PromiseLike<void>, operation: OperationReference): Promise<void> {
  await cancel;
  await local.requestCancel(operation.key);
  await stop(operation);
}
