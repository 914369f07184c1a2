import { readFileSync } from 'node:fs';
import { createRequire } from 'node:module';
import { Worker, type WorkerOptions } from '@temporalio/worker';
import { createControlActivities } from '../activities/control.js';
import { createHostActivities, createLocalHostActivities } from '../activities/host.js';
import { createKillActivities } from '../activities/kill.js';
import type { StepRunner } from '../activities/step-runner.js';
import type { ControlDependencies, Dependencies } from '../operation/dependencies.js';
import type { Workflows } from '../operation/sweep/adopt-orphans.js';
import { CONTROL_QUEUE, hostQueue, killQueue } from '../shared/temporal-names.js';
import { InProcessWorker } from './in-process-worker.js';
import type { Temporal } from './temporal-connection.js';

/** Activity slots beyond `host.slots`, for timers, reconciliations, releases and urgent requests. */
const SPARE_SLOTS = 512;
const CONTROL_SLOTS = 1024;

/**
 * Heartbeat settings for a server that is not the local one. Temporal Cloud bills each heartbeat, so they are
 * rare, and the timeout must be long. That delays little: cancels do not depend on heartbeats, and
 * retry-steps.ts retries a dead worker's steps without waiting for the timeout.
 */
const EXTERNAL_HEARTBEAT = { everyMs: 30_000, timeoutMs: 60_000 };

function commonOptions({
  connection,
  namespace,
  dataConverter,
  isExternal,
}: Temporal): Partial<WorkerOptions> {
  return {
    connection,
    namespace,
    dataConverter,
    // A shutdown interrupts the steps at once. Their workloads keep running, and the next worker attaches to them.
    shutdownGraceTime: 0,
    shutdownForceTime: '5s',
    // Send heartbeats at a fixed interval. By default the SDK delays each until shortly before the timeout.
    maxHeartbeatThrottleInterval: isExternal ? EXTERNAL_HEARTBEAT.everyMs : '1s',
  };
}

/**
 * Loads the bundled workflow code. Workflows cannot read writ.yaml, so a longer heartbeat timeout is set by
 * replacing `WRIT_HEARTBEAT_TIMEOUT_MS` in the code's text.
 */
export function workflowBundle({ isExternal }: Temporal): { code: string } {
  const code = readFileSync(createRequire(import.meta.url).resolve('#workflow-bundle'), 'utf8');
  if (!isExternal) return { code };
  return { code: code.replaceAll('WRIT_HEARTBEAT_TIMEOUT_MS', String(EXTERNAL_HEARTBEAT.timeoutMs)) };
}

export function createControlWorker(
  temporal: Temporal,
  deps: ControlDependencies,
  workflows: Workflows,
  runner?: StepRunner,
): Promise<Worker> {
  return InProcessWorker.create({
    ...commonOptions(temporal),
    taskQueue: CONTROL_QUEUE,
    workflowBundle: workflowBundle(temporal),
    activities: { ...createControlActivities(deps, workflows), ...createLocalHostActivities(runner) },
    // Each caller that waits for an operation in doubt holds an activity slot.
    maxConcurrentActivityTaskExecutions: CONTROL_SLOTS,
    // A step that runs as a local activity holds one slot of each of these kinds.
    maxConcurrentLocalActivityExecutions: CONTROL_SLOTS,
    maxConcurrentWorkflowTaskExecutions: CONTROL_SLOTS,
    maxCachedWorkflows: CONTROL_SLOTS,
    // Temporal first offers a workflow task to the worker that has the workflow cached. If that worker is
    // dead, another may take the task after this long.
    stickyQueueScheduleToStartTimeout: '2s',
  });
}

/** Creates a host's two Temporal workers: one for its steps, and one for kills. */
export function createHostWorkers(
  temporal: Temporal,
  deps: Dependencies,
  runner: StepRunner,
  slots: number,
): Promise<Worker[]> {
  const { id } = deps.host.settings;
  const options = { ...commonOptions(temporal), maxConcurrentActivityTaskExecutions: slots + SPARE_SLOTS };
  return Promise.all([
    Worker.create({ ...options, taskQueue: hostQueue(id), activities: createHostActivities(deps, runner) }),
    Worker.create({ ...options, taskQueue: killQueue(id), activities: createKillActivities(deps) }),
  ]);
}
