import type { WritClient } from '../client/client.js';
import { followOutput, type OutputSink } from '../client/follow-output.js';
import { type CancelSignal, cancelSignals } from '../shared/cancel-signal.js';
import { hasErrno, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import { printApprovalNotice } from './approval-notice.js';
import type { CommonOptions } from './connect.js';
import { statusExitCodes } from './exit-codes.js';
import { printObservation } from './print.js';
import { withProgress } from './progress.js';

/** Submits a request, and waits for any approval and for the operation to end. */
export async function submitAndWait(client: WritClient, draft: JsonObject): Promise<Observation> {
  return untilSettled(client, await client.submit(draft, '1s', printApprovalNotice));
}

/** Like `submitAndWait`, but throws if the operation fails. */
export async function submitOrThrow(client: WritClient, draft: JsonObject): Promise<Observation> {
  const observation = await submitAndWait(client, draft);
  if (observation.error) throw new WritError(observation.error.code, observation.error.message);
  return observation;
}

/** Like `submitAndWait`, but streams the operation's output to `sink`. */
export function submitAndStream(
  client: WritClient,
  draft: JsonObject,
  sink: OutputSink,
): Promise<Observation> {
  const request = client.complete(draft);
  return cancellable(client, request.operationId, async () => {
    const first = await client.submit(request, undefined, printApprovalNotice);
    return first.status === 'rejected' ? first : followOutput(client, request.operationId, sink);
  });
}

/**
 * Runs `work`, and cancels the operation if the CLI gets a signal or its output pipe closes. The command gets the
 * same signal before it is killed, so that it can clean up. A second Ctrl-C exits without waiting.
 */
export async function cancellable(
  client: WritClient,
  id: string,
  work: () => Promise<Observation>,
): Promise<Observation> {
  // Ignore errors. If the request has not reached the gateway yet, the cancel gets `not_found`, but the
  // gateway remembers it and cancels the request when it arrives.
  const cancel = (signal?: CancelSignal): Promise<unknown> => client.cancel(id, '0', signal).catch(() => {});
  for (const signal of cancelSignals) process.once(signal, cancel);
  try {
    return await work();
  } catch (error) {
    if (hasErrno(error, 'EPIPE')) await cancel();
    throw error;
  } finally {
    for (const signal of cancelSignals) process.off(signal, cancel);
  }
}

export function waitFor(client: WritClient, id: string): Promise<Observation> {
  return withProgress((progress) => client.wait(id, (observation) => progress.showOperation(observation)));
}

/** Waits for the operation to end, if `first` says that it is still running. */
export async function untilSettled(client: WritClient, first: Observation): Promise<Observation> {
  return first.status === 'running' ? waitFor(client, first.operationId) : first;
}

/** Prints the Observation, and returns the exit code for its status. */
export async function printOutcome(observation: Observation, options: CommonOptions): Promise<number> {
  await printObservation(observation, options);
  return statusExitCodes[observation.status];
}
