import { createRequire } from 'node:module';
import { type NativeConnection, Worker, type WorkerOptions } from '@temporalio/worker';
import type { Dependencies } from '../activities/dependencies.js';
import { createControlActivities, createKillActivities, type HostSteps } from '../activities/index.js';
import type { Workflows } from '../activities/sweep.js';
import { CONTROL_QUEUE, hostQueue, killQueue } from '../shared/temporal-names.js';

/** Each running action holds one. */
const HOST_SLOTS = 512;

const common = {
  // Stopping interrupts the steps at once. Their workloads go on, and the next worker attaches.
  shutdownGraceTime: 0,
  shutdownForceTime: '5s',
  // By default a heartbeat is held back until shortly before it is due.
  maxHeartbeatThrottleInterval: '1s',
} satisfies Partial<WorkerOptions>;

export function createControlWorker(
  connection: NativeConnection,
  deps: Dependencies,
  workflows: Workflows,
  steps?: HostSteps,
): Promise<Worker> {
  return Worker.create({
    ...common,
    connection,
    taskQueue: CONTROL_QUEUE,
    workflowBundle: { codePath: createRequire(import.meta.url).resolve('#workflow-bundle') },
    activities: createControlActivities(deps, workflows, steps?.headStart),
    // Each caller that waits on a doubt holds one.
    maxConcurrentActivityTaskExecutions: 2 * HOST_SLOTS,
    maxCachedWorkflows: 2 * HOST_SLOTS,
    // How long a workflow waits for a dead worker's cache before any worker may take it.
    stickyQueueScheduleToStartTimeout: '2s',
  });
}

export function createHostWorkers(
  connection: NativeConnection,
  deps: Dependencies,
  steps: HostSteps,
): Promise<Worker[]> {
  const { id } = deps.host.settings;
  const options = { ...common, connection, maxConcurrentActivityTaskExecutions: HOST_SLOTS };
  return Promise.all([
    Worker.create({ ...options, taskQueue: hostQueue(id), activities: steps.activities }),
    Worker.create({ ...options, taskQueue: killQueue(id), activities: createKillActivities(deps) }),
  ]);
}
