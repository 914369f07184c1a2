import { ActivityFailure, isCancellation, log } from '@temporalio/workflow';
import type { ControlActivities, TidyActivities } from '../activities/index.js';
import { hostQueue, type SweepOptions, type SweepReport } from '../shared/temporal-names.js';
import { isTimeout, longRunning, regularActivities } from './activities.js';

/** Unlike a step, a sweep's activity gives up after a few attempts, since the next sweep tries again. */
const options = { ...longRunning, retry: { ...longRunning.retry, maximumAttempts: 5 } };

const { adoptOrphans, applyRetention } = regularActivities<ControlActivities>(options);

/**
 * Limits the time spent on one host. A host whose sandbox provider hangs still sends heartbeats, and would
 * otherwise block this sweep and every later one.
 */
const onHost = { ...options, scheduleToStartTimeout: '15s', scheduleToCloseTimeout: '5m' } as const;

/** Repairs what a crash or a terminated workflow left behind, and applies retention. A Temporal Schedule starts each sweep. */
export async function sweep(sweepOptions: SweepOptions = {}): Promise<SweepReport> {
  const { hosts, hostsAway, failures = [], ...adopted } = await adoptOrphans(sweepOptions);
  const tidied = { sandboxesRemoved: 0, straySandboxes: [] as string[], hostsAway };
  for (const host of hosts) {
    try {
      const report = await regularActivities<TidyActivities>({
        ...onHost,
        taskQueue: hostQueue(host),
      }).tidyHost();
      tidied.sandboxesRemoved += report.sandboxesRemoved;
      tidied.straySandboxes.push(...report.straySandboxes);
      failures.push(...(report.failures ?? []));
    } catch (error) {
      if (!(error instanceof ActivityFailure) || isCancellation(error)) throw error;
      if (isTimeout(error)) tidied.hostsAway.push(host);
      else failures.push(`Tidying host ${host} failed: ${error.cause?.message}`);
      log.warn(`The sweep goes on without host ${host}`, { error: error.cause });
    }
  }
  const retained = await applyRetention();
  return { ...adopted, ...tidied, ...retained, failures: [...failures, ...(retained.failures ?? [])] };
}
