import { createRequire } from 'node:module';
import { Worker, type WorkerOptions } from '@temporalio/worker';
import type { ControlDependencies, Dependencies } from '../activities/dependencies.js';
import { createControlActivities, createKillActivities, type HostSteps } from '../activities/index.js';
import type { Workflows } from '../activities/sweep.js';
import { CONTROL_QUEUE, hostQueue, killQueue } from '../shared/temporal-names.js';
import type { Temporal } from './temporal-connection.js';

/** For the steps that hold no seat: timers, reconciliations, releases and whatever is urgent. */
const SPARE_SLOTS = 512;
const CONTROL_SLOTS = 1024;

const common = {
  // Stopping interrupts the steps at once. Their workloads go on, and the next worker attaches.
  shutdownGraceTime: 0,
  shutdownForceTime: '5s',
  // By default a heartbeat is held back until shortly before it is due.
  maxHeartbeatThrottleInterval: '1s',
} satisfies Partial<WorkerOptions>;

export function createControlWorker(
  { client, ...temporal }: Temporal,
  deps: ControlDependencies,
  workflows: Workflows,
  steps?: HostSteps,
): Promise<Worker> {
  return Worker.create({
    ...common,
    ...temporal,
    taskQueue: CONTROL_QUEUE,
    workflowBundle: { codePath: createRequire(import.meta.url).resolve('#workflow-bundle') },
    activities: createControlActivities(deps, workflows, steps?.headStart),
    // Each caller that waits on a doubt holds one.
    maxConcurrentActivityTaskExecutions: CONTROL_SLOTS,
    maxCachedWorkflows: CONTROL_SLOTS,
    // How long a workflow waits for a dead worker's cache before any worker may take it.
    stickyQueueScheduleToStartTimeout: '2s',
  });
}

export function createHostWorkers(
  { client, ...temporal }: Temporal,
  deps: Dependencies,
  steps: HostSteps,
  slots: number,
): Promise<Worker[]> {
  const { id } = deps.host.settings;
  const options = { ...common, ...temporal, maxConcurrentActivityTaskExecutions: slots + SPARE_SLOTS };
  return Promise.all([
    Worker.create({ ...options, taskQueue: hostQueue(id), activities: steps.activities }),
    Worker.create({ ...options, taskQueue: killQueue(id), activities: createKillActivities(deps) }),
  ]);
}
