import {
  ActivityFailure,
  type ActivityOptions,
  proxyActivities,
  proxyLocalActivities,
  TimeoutFailure,
} from '@temporalio/workflow';
import type { ControlActivities, HostActivities, KillActivities, Remaining } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import { hostQueue, killQueue, type OperationReference } from '../shared/temporal-names.js';

/** For ever: the ledger makes every step safe to repeat, and giving up would strand a sandbox. */
const retry = { initialInterval: '200ms', maximumInterval: '3s' } as const;

/** An action's own time limit is kept on its host. Heartbeats only tell that its worker died. */
export const attended: ActivityOptions = { startToCloseTimeout: '365d', heartbeatTimeout: '4s', retry };

/** A regular activity costs about 20 ms. No effect ever runs in a local one. */
export const local = proxyLocalActivities<
  Omit<ControlActivities, 'awaitOutcome' | 'adoptOrphans' | 'applyRetention'>
>({
  startToCloseTimeout: '1m',
  retry,
});

export const { awaitOutcome } = proxyActivities<Pick<ControlActivities, 'awaitOutcome'>>(attended);

export function stop({ key, host }: OperationReference): Promise<void> {
  return proxyActivities<KillActivities>({ ...attended, taskQueue: killQueue(host) }).stop(key);
}

/** Runs a step on the operation's own host. If that host stays away, it says so and keeps waiting. */
export async function onHost(
  step: keyof HostActivities,
  { key, host }: OperationReference,
): Promise<Remaining> {
  for (let misses = 0; ; misses++) {
    const activities = proxyActivities<HostActivities>({
      ...attended,
      taskQueue: hostQueue(host),
      // Longer waits keep the history short while a host is away for days.
      scheduleToStartTimeout: Math.min(15_000 * 2 ** misses, 3_600_000),
    });
    try {
      return await activities[step](key);
    } catch (error) {
      if (!isTimeout(error)) throw error;
      // One miss may only mean that Temporal itself was down.
      if (misses === 1) await local.reportHostAway(key);
    }
  }
}

export const isTimeout = (error: unknown): boolean =>
  error instanceof ActivityFailure && error.cause instanceof TimeoutFailure;

/** Takes each step that has work left, short of reconciling. */
export async function advance(operation: OperationReference, atFirst: Remaining): Promise<Remaining> {
  let remaining = atFirst;
  for (const step of ['prepare', 'execute', 'persist', 'verify'] as const) {
    if (remaining[step]) remaining = await onHost(step, operation);
  }
  return remaining;
}

/** Undefined if a cancel or a resolution has just brought up more to do. */
export async function conclude(operation: OperationReference): Promise<Observation | undefined> {
  const observation = await local.settle(operation.key);
  if (observation) await onHost('release', operation);
  return observation;
}
