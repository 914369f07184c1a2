import { type Client, ScheduleAlreadyRunning, ScheduleOverlapPolicy } from '@temporalio/client';
import { CONTROL_QUEUE, SWEEP_WORKFLOW } from '../shared/temporal-names.js';
import { SWEEP_SUMMARY } from '../shared/workflow-summary.js';

const SCHEDULE_ID = 'sweep';

/**
 * Creates the sweep's Temporal Schedule, or updates its interval. A schedule that an operator has paused stays paused.
 */
export async function scheduleSweep(client: Client, everyMs: number): Promise<void> {
  const spec = { intervals: [{ every: everyMs }] };
  try {
    await client.schedule.create({
      scheduleId: SCHEDULE_ID,
      spec,
      action: {
        type: 'startWorkflow',
        workflowType: SWEEP_WORKFLOW,
        workflowId: SCHEDULE_ID,
        taskQueue: CONTROL_QUEUE,
        staticSummary: SWEEP_SUMMARY,
      },
      // Keep the catch-up window short. By default, Temporal would run up to a year of missed sweeps after an
      // outage.
      policies: { overlap: ScheduleOverlapPolicy.SKIP, catchupWindow: '1m' },
    });
  } catch (error) {
    if (!(error instanceof ScheduleAlreadyRunning)) throw error;
    await client.schedule.getHandle(SCHEDULE_ID).update((schedule) => ({ ...schedule, spec }));
  }
}
