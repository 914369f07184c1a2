import {
  condition,
  continueAsNew,
  defineSignal,
  setCurrentDetails,
  setHandler,
  workflowInfo,
} from '@temporalio/workflow';
import type { EnvironmentActivities } from '../activities/index.js';
import { type EnvironmentReference, hostQueue, WAKE_SIGNAL } from '../shared/temporal-names.js';
import { longRunning, regularActivities } from './activities.js';

/** The idle and TTL timer of a persistent environment. Actions do not pass through this workflow, so they add nothing to its history. */
export async function environment(reference: EnvironmentReference): Promise<void> {
  const { tendEnvironment } = regularActivities<EnvironmentActivities>({
    ...longRunning,
    taskQueue: hostQueue(reference.host),
  });
  let isWoken = false;
  setHandler(defineSignal(WAKE_SIGNAL), () => {
    isWoken = true;
  });
  while (!workflowInfo().continueAsNewSuggested) {
    isWoken = false;
    const waitMs = await tendEnvironment(reference);
    if (!waitMs) return setCurrentDetails('The environment has been paused or destroyed.');
    const nextAt = new Date(Date.now() + waitMs).toISOString();
    setCurrentDetails(`Its time limits are checked again at ${nextAt}. Nothing needs doing.`);
    await condition(() => isWoken, waitMs);
  }
  await continueAsNew(reference);
}
