import {
  ActivityCancellationType,
  ActivityFailure,
  type ActivityOptions,
  proxyActivities,
  proxyLocalActivities,
  TimeoutFailure,
} from '@temporalio/workflow';
import type {
  ControlActivities,
  HostActivities,
  KillActivities,
  LocalHostActivities,
} from '../activities/index.js';
import { hostQueue, killQueue } from '../shared/temporal-names.js';
import { summarised } from './activity-summaries.js';

/**
 * Activities are retried without limit. The ledger makes every step safe to repeat, and giving up would leave
 * a sandbox that is never saved or destroyed.
 */
const retry = { initialInterval: '200ms', maximumInterval: '3s' } as const;

/**
 * `workflowBundle`, in workers/temporal-workers.ts, may replace this name by a number. A change is safe for
 * open workflows, since replay does not compare an activity's timeouts.
 */
declare const WRIT_HEARTBEAT_TIMEOUT_MS: number | undefined;

/**
 * Options for an activity of any duration. The host enforces the action's time limit, so Temporal needs only
 * a heartbeat timeout, to notice a dead worker.
 */
export const longRunning: ActivityOptions = {
  startToCloseTimeout: '365d',
  heartbeatTimeout: typeof WRIT_HEARTBEAT_TIMEOUT_MS === 'number' ? WRIT_HEARTBEAT_TIMEOUT_MS : '4s',
  retry,
};

/** A workflow does not wait for a host to confirm a cancellation, because the host may be down. */
const abandonable = { ...longRunning, cancellationType: ActivityCancellationType.TRY_CANCEL };

/** Local activities run in the workflow's own worker, which saves about 20 ms over a regular activity. */
export const localActivities = summarised((summary) =>
  proxyLocalActivities<
    Omit<ControlActivities, 'awaitOutcome' | 'adoptOrphans' | 'applyRetention'> & LocalHostActivities
  >({ startToCloseTimeout: '1m', retry, summary }),
);

/** Like `proxyActivities`, and gives each activity its summary. */
export const regularActivities = <Activities extends object>(options: ActivityOptions): Activities =>
  summarised((summary) => proxyActivities<Activities>({ ...options, summary }) as Activities);

export const { awaitOutcome } = regularActivities<ControlActivities>(longRunning);

export const hostActivities = (host: string, scheduleToStartTimeout: number): HostActivities =>
  regularActivities({ ...abandonable, taskQueue: hostQueue(host), scheduleToStartTimeout });

export const killActivities = (host: string): KillActivities =>
  regularActivities({ ...abandonable, taskQueue: killQueue(host) });

export const isTimeout = (error: unknown): boolean =>
  error instanceof ActivityFailure && error.cause instanceof TimeoutFailure;
