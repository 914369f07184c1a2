import {
  ActivityCancellationType,
  ActivityFailure,
  type ActivityOptions,
  ApplicationFailure,
  patched,
  proxyActivities,
  proxyLocalActivities,
  TimeoutFailure,
} from '@temporalio/workflow';
import type { ControlActivities, HostActivities, KillActivities, Remaining } from '../activities/index.js';
import type { Observation } from '../shared/observation.js';
import { hostQueue, killQueue, MOVED_SIGNAL, type OperationReference } from '../shared/temporal-names.js';
import { awaitMove, suspectMove, takeSuspicion, untilMoved } from './placement.js';

/** For ever: the ledger makes every step safe to repeat, and giving up would strand a sandbox. */
const retry = { initialInterval: '200ms', maximumInterval: '3s' } as const;

/** The worker fills this in as it loads the bundle. Replay does not compare an activity's timeouts. */
declare const WRIT_HEARTBEAT_TIMEOUT_MS: number | undefined;

/** An action's own time limit is kept on its host. Heartbeats only tell that its worker died. */
export const attended: ActivityOptions = {
  startToCloseTimeout: '365d',
  heartbeatTimeout: typeof WRIT_HEARTBEAT_TIMEOUT_MS === 'number' ? WRIT_HEARTBEAT_TIMEOUT_MS : '4s',
  retry,
};

/** A regular activity costs about 20 ms. No effect ever runs in a local one. */
export const local = proxyLocalActivities<
  Omit<ControlActivities, 'awaitOutcome' | 'adoptOrphans' | 'applyRetention'>
>({
  startToCloseTimeout: '1m',
  retry,
});

export const { awaitOutcome } = proxyActivities<Pick<ControlActivities, 'awaitOutcome'>>(attended);

/** A host that does not answer cannot confirm a cancellation either. */
const movable = { ...attended, cancellationType: ActivityCancellationType.TRY_CANCEL };

/** Only what has not begun is moved off a host that lives, and the cancel in the ledger keeps that from beginning. */
export async function stop({ key, host: known }: OperationReference): Promise<void> {
  const host = known || (await local.locate(key)).host;
  if (!host) return suspectMove();
  await untilMoved(() =>
    proxyActivities<KillActivities>({ ...movable, taskQueue: killQueue(host) }).stop(key),
  );
}

/** Runs a step wherever the ledger has the operation. It waits in the queue, and for a host that stays away. */
export async function onHost(step: keyof HostActivities, operation: OperationReference): Promise<Remaining> {
  const { key } = operation;
  let misses = 0;
  let looks = 0;
  for (;;) {
    if (takeSuspicion() || !operation.host) {
      const { host, remaining } = await local.locate(key);
      operation.host = host;
      if (remaining) return remaining;
      if (!host) await awaitMove(Math.min(60_000 * 2 ** looks++, 300_000));
      continue;
    }
    const activities = proxyActivities<HostActivities>({
      ...movable,
      taskQueue: hostQueue(operation.host),
      // Longer waits keep the history short while a host is away for days.
      scheduleToStartTimeout: Math.min(15_000 * 2 ** misses, 3_600_000),
    });
    try {
      const remaining = await untilMoved(() => activities[step](key));
      if (remaining) return remaining;
    } catch (error) {
      if (!isTimeout(error) && !isMoved(error)) throw error;
      // One miss may only mean that Temporal itself was down.
      if (isTimeout(error) && misses++ === 1) await local.reportHostAway(key);
      if (patched('locate-after-miss')) suspectMove();
    }
  }
}

const isMoved = (error: unknown): boolean =>
  error instanceof ActivityFailure &&
  error.cause instanceof ApplicationFailure &&
  error.cause.type === MOVED_SIGNAL;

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

/** Undefined while it is in doubt, and if a cancel or a resolution has just brought up more to do. */
export async function conclude(
  operation: OperationReference,
  remaining: Remaining,
): Promise<Observation | undefined> {
  if (remaining.reconcile) return undefined;
  if (remaining.observation) return remaining.observation;
  const observation = await local.settle(operation.key);
  if (observation) await onHost('release', operation);
  return observation;
}
