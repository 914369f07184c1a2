import { ActivityNotFoundError, type Client, WorkflowNotFoundError } from '@temporalio/client';
import { ApplicationFailure } from '@temporalio/common';
import pLimit from 'p-limit';
import { reconciliationId } from '../shared/temporal-names.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { RoleContext } from './roles/role.js';

export const RETRY_AWAY_EVERY_MS = 2000;
const WORKFLOWS_AT_ONCE = 16;
/** The value of `STARTED` in Temporal's `PendingActivityState` enum. */
const STARTED = 2;

/**
 * Makes Temporal retry the steps that a dead or silent worker had started, without waiting for their heartbeat timeout.
 * This is as safe as that timeout: a step that is still running continues, and its retry waits for it.
 */
async function retryStartedSteps(
  client: Client,
  operations: Pick<Operation, 'key' | 'workflowId' | 'workflowIdPrefix'>[],
): Promise<void> {
  const workflowIds = operations.flatMap((operation) => [operation.workflowId, reconciliationId(operation)]);
  await pLimit(WORKFLOWS_AT_ONCE).map(workflowIds, async (workflowId) => {
    try {
      const { runId, raw } = await client.workflow.getHandle(workflowId).describe();
      for (const { activityId, state } of raw.pendingActivities ?? []) {
        if (!activityId || state !== STARTED) continue;
        const failure = ApplicationFailure.retryable(
          'The worker that took this step is gone',
          'host_unreachable',
        );
        await client.activity.fail({ workflowId, runId, activityId }, failure);
      }
    } catch (error) {
      if (!(error instanceof WorkflowNotFoundError || error instanceof ActivityNotFoundError)) throw error;
    }
  });
}

/**
 * Makes Temporal retry the steps that this host's previous worker had started. Call this before the new
 * worker starts polling. If it fails, the heartbeat timeout causes the same retry a minute later.
 */
export async function retryStepsOfLastWorker({ deps, temporal, log }: RoleContext): Promise<void> {
  const own = (await deps.ledger.operations.unreleased()).filter(
    ({ host }) => host === deps.host.settings.id,
  );
  await retryStartedSteps(temporal.client, own).catch((error) =>
    log.warn({ err: error }, "Retrying the last worker's steps failed"),
  );
}

/**
 * Makes Temporal retry the steps of hosts that have stopped sending heartbeats. Call this repeatedly: a
 * frozen worker's long polls stay open, so Temporal may hand the retried step to that worker again.
 */
export async function retryStepsOfAwayHosts({ deps, temporal }: RoleContext): Promise<void> {
  const away = (await deps.ledger.hosts.all()).flatMap(({ id, state }) => (state === 'away' ? id : []));
  if (away.length === 0) return;
  const waiting = (await deps.ledger.operations.unreleased()).filter(
    ({ host, status }) => status === 'running' && away.some((id) => id === host),
  );
  await retryStartedSteps(temporal.client, waiting);
}
