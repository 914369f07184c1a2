import { CancellationScope, defineSignal, setHandler, Trigger, workflowInfo } from '@temporalio/workflow';
import type { OperationReference, Remaining } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import { CANCEL_SIGNAL } from '../shared/temporal-names.js';
import { awaitOutcome, local, onHost, stop } from './steps.js';

/** One operation, from request to Observation. The input is a request, or the gateway's reference to one. */
export async function execution(input: unknown): Promise<Observation> {
  const outer = CancellationScope.current();
  // A cancel stops the action, never the workflow: what was made must still be saved and reported.
  return CancellationScope.nonCancellable(async () => {
    const cancel = new Trigger<void>();
    setHandler(defineSignal(CANCEL_SIGNAL), () => cancel.resolve());
    outer.cancelRequested.catch(() => cancel.resolve());

    const admission = await local.admit(input, workflowInfo().workflowId);
    if (admission.role === 'answered') return admission.observation;
    const { operation } = admission;
    void CancellationScope.nonCancellable(async () => {
      await cancel;
      await local.requestCancel(operation.key);
      await stop(operation);
    });
    return admission.role === 'driver' ? drive(operation, admission.remaining) : awaitOutcome(operation.key);
  });
}

async function drive(operation: OperationReference, atFirst: Remaining): Promise<Observation> {
  let remaining = atFirst;
  if (remaining.prepare) remaining = await onHost('prepare', operation);
  if (remaining.execute) remaining = await onHost('execute', operation);
  if (remaining.persist) remaining = await onHost('persist', operation);
  if (remaining.verify) await onHost('verify', operation);
  const observation = await local.settle(operation.key);
  await onHost('release', operation);
  return observation;
}
