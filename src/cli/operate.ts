import type { WritClient } from '../client/client.js';
import { followOutput, type OutputSink } from '../client/follow-output.js';
import { hasErrno, WritError } from '../shared/errors.js';
import type { JsonObject } from '../shared/json.js';
import type { Observation } from '../shared/observation.js';
import { noteApproval } from './approval-notice.js';
import type { CommonOptions } from './connect.js';
import { statusExitCodes } from './exit-codes.js';
import { printObservation } from './print.js';
import { withProgress } from './progress.js';

/** Sends a request, and waits for its approval and its end. */
export async function operate(client: WritClient, draft: JsonObject): Promise<Observation> {
  return untilSettled(client, await client.submit(draft, '1s', noteApproval));
}

/** For a step of a command, whose failure is the command's. */
export async function mustOperate(client: WritClient, draft: JsonObject): Promise<Observation> {
  const observation = await operate(client, draft);
  if (observation.error) throw new WritError(observation.error.code, observation.error.message);
  return observation;
}

/** As `operate`, and passes its output on as it comes. */
export function operateLive(client: WritClient, draft: JsonObject, sink: OutputSink): Promise<Observation> {
  const request = client.complete(draft);
  return cancellable(client, request.operationId, async () => {
    const first = await client.submit(request, undefined, noteApproval);
    return first.status === 'rejected' ? first : followOutput(client, request.operationId, sink);
  });
}

/** Leaving must not leave the command running. A second Ctrl-C leaves without waiting. */
export async function cancellable(
  client: WritClient,
  id: string,
  work: () => Promise<Observation>,
): Promise<Observation> {
  // A cancel that beats its request is answered "not found", and still holds.
  const cancel = (): Promise<unknown> => client.cancel(id, '0').catch(() => {});
  const signals = ['SIGINT', 'SIGTERM', 'SIGHUP'];
  for (const signal of signals) process.once(signal, cancel);
  try {
    return await work();
  } catch (error) {
    if (hasErrno(error, 'EPIPE')) await cancel();
    throw error;
  } finally {
    for (const signal of signals) process.off(signal, cancel);
  }
}

export function waitFor(client: WritClient, id: string): Promise<Observation> {
  return withProgress((progress) => client.wait(id, (observation) => progress.showOperation(observation)));
}

/** Goes on waiting if the first answer was not the last. */
export async function untilSettled(client: WritClient, first: Observation): Promise<Observation> {
  return first.status === 'running' ? waitFor(client, first.operationId) : first;
}

/** Prints the Observation, and gives its exit code. */
export async function conclude(observation: Observation, options: CommonOptions): Promise<number> {
  await printObservation(observation, options);
  return statusExitCodes[observation.status];
}
