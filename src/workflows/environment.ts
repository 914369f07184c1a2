import {
  condition,
  continueAsNew,
  defineSignal,
  proxyActivities,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { EnvironmentActivities } from '../activities/index.js';
import { type EnvironmentReference, hostQueue, LOOK_SIGNAL } from '../shared/temporal-names.js';
import { attended } from './steps.js';

/** The timer of a lasting environment. Actions do not pass through it, so their number is no limit. */
export async function environment(reference: EnvironmentReference): Promise<void> {
  const { tendEnvironment } = proxyActivities<EnvironmentActivities>({
    ...attended,
    taskQueue: hostQueue(reference.host),
  });
  let hasNews = false;
  setHandler(defineSignal(LOOK_SIGNAL), () => {
    hasNews = true;
  });
  while (!workflowInfo().continueAsNewSuggested) {
    hasNews = false;
    const waitMs = await tendEnvironment(reference);
    if (!waitMs) return;
    await condition(() => hasNews, waitMs);
  }
  await continueAsNew(reference);
}
