import { proxyActivities } from '@temporalio/workflow';
import type { ControlActivities, TidyActivities } from '../activities/index.js';
import { hostQueue, type SweepOrder, type SweepReport } from '../shared/temporal-names.js';
import { attended, isTimeout } from './steps.js';

/** The next sweep comes soon, so this one may give up. */
const options = { ...attended, retry: { ...attended.retry, maximumAttempts: 5 } };

const { adoptOrphans, applyRetention } = proxyActivities<ControlActivities>(options);

/** Mends what a crash or a terminate has left, and applies retention. A Schedule runs it. */
export async function sweep(order: SweepOrder = {}): Promise<SweepReport> {
  const { hosts, hostsAway = [], ...adopted } = await adoptOrphans(order);
  const tidied = { sandboxesRemoved: 0, straySandboxes: [] as string[], hostsAway };
  for (const host of hosts) {
    try {
      const onHost = { ...options, taskQueue: hostQueue(host), scheduleToStartTimeout: '15s' } as const;
      const { sandboxesRemoved, straySandboxes } = await proxyActivities<TidyActivities>(onHost).tidyHost();
      tidied.sandboxesRemoved += sandboxesRemoved;
      tidied.straySandboxes.push(...straySandboxes);
    } catch (error) {
      if (!isTimeout(error)) throw error;
      tidied.hostsAway.push(host);
    }
  }
  return { ...adopted, ...tidied, ...(await applyRetention()) };
}
