import { ActivityFailure, ApplicationFailure } from '@temporalio/workflow';
import type { HostStep, Remaining } from '../activities/index.js';
import { code } from '../shared/markdown.js';
import { MOVED_SIGNAL, type OperationReference } from '../shared/temporal-names.js';
import { hostActivities, isTimeout, localActivities } from './activities.js';
import { dropDetails, showDescription, showProgress } from './details.js';
import { awaitMove, markHostStale, takeHostStale, untilMoved } from './placement.js';

/** The state that a workflow keeps about its operation. Everything else is in the ledger. */
export interface RunningOperation extends OperationReference {
  /** Which steps had work left when the last step ended. */
  remaining?: Remaining;
  /** The host that shares a process with this workflow's worker. Its steps can begin as local activities. */
  localHost?: string;
}

/**
 * Runs one step on whichever host has the operation, and returns the steps that remain. This waits while the
 * operation is queued or its host is down, and follows the operation when it is moved to another host.
 */
export async function runOnHost(step: HostStep, operation: RunningOperation): Promise<Remaining> {
  const { key } = operation;
  let timeouts = 0;
  let queueChecks = 0;
  for (;;) {
    if (takeHostStale() || !operation.host) {
      const { host, remaining } = await localActivities.locate(key);
      operation.host = host;
      if (remaining) return remaining;
      if (!host) {
        showProgress('in the queue until a host has room');
        await awaitMove(Math.min(60_000 * 2 ** queueChecks++, 300_000));
      }
      continue;
    }
    const { host } = operation;
    showProgress(`in the step ${step} on host ${code(host)}`);
    // Try the step as a local activity first. If it is slow or fails, it continues as a regular activity
    // below, and the ledger keeps it from starting anything twice.
    const localResult = host === operation.localHost ? await localActivities[step](key) : undefined;
    if (localResult) return localResult;
    // Double the timeout each time, so that the workflow's history stays short while a host is down for days.
    const activities = hostActivities(host, Math.min(15_000 * 2 ** timeouts, 3_600_000));
    try {
      const remaining = await untilMoved(() => activities[step](key));
      if (timeouts > 1) dropDetails();
      if (remaining) return remaining;
    } catch (error) {
      if (!isTimeout(error) && !isMoved(error)) throw error;
      // Report the host as away on the second timeout. The first may only mean that Temporal itself was down.
      if (isTimeout(error) && timeouts++ === 1) showDescription(await localActivities.reportHostAway(key));
      markHostStale();
    }
  }
}

const isMoved = (error: unknown): boolean =>
  error instanceof ActivityFailure &&
  error.cause instanceof ApplicationFailure &&
  error.cause.type === MOVED_SIGNAL;
