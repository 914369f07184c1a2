import { randomUUID } from 'node:crypto';
import { type Client, WorkflowNotFoundError } from '@temporalio/client';
import { Worker } from '@temporalio/worker';
import { sha256 } from '../shared/fingerprint.js';
import { CONTROL_QUEUE } from '../shared/temporal-names.js';
import type { RoleContext } from './roles/role.js';
import { workflowBundle } from './temporal-workers.js';

const OPEN_WORKFLOWS = `ExecutionStatus = 'Running' AND TaskQueue = '${CONTROL_QUEUE}'`;

/**
 * After an upgrade, resets each open workflow whose history the new workflow code cannot replay. The workflow
 * then starts over, and the ledger keeps it from repeating any effect. This is why workflows need no
 * `patched` branches. Each control worker runs the check once for each version, and again when the last worker
 * of another version has gone: in a rolling upgrade or a rollback, that worker began workflows until its end.
 */
export async function resetOutdatedWorkflows({ deps, temporal, log, upgrade }: RoleContext): Promise<void> {
  const { client, dataConverter } = temporal;
  const bundle = workflowBundle(temporal);
  const setting = `workflows of ${deps.host.settings.id}` as const;
  const version = [sha256(bundle.code), upgrade?.workflowChanges].filter(Boolean).join(' ');
  if ((await deps.ledger.settings.get(setting)) === version) return;

  // A replay starts a thread and loads the bundle, so it is skipped when no workflow is open.
  if ((await client.workflow.count(OPEN_WORKFLOWS)).count > 0) {
    const histories = client.workflow.list({ query: OPEN_WORKFLOWS }).intoHistories();
    // A replay's default is debug mode, which runs on the main thread and leaves a hook there that slows
    // every later promise.
    const options = { workflowBundle: bundle, dataConverter, debugMode: false };
    const replays = Worker.runReplayHistories(options, histories);
    for await (const { workflowId, error } of replays) {
      if (error && (await reset(client, workflowId)))
        log.info({ workflowId, reason: error.message }, 'Reset a workflow that an earlier version began');
    }
  }
  await deps.ledger.settings.set(setting, version);
}

/** Returns false if the workflow has ended, or has completed no task and so has nothing to undo. */
async function reset(client: Client, workflowId: string): Promise<boolean> {
  const handle = client.workflow.getHandle(workflowId);
  try {
    const { runId, status } = await handle.describe();
    const { events } = await handle.fetchHistory();
    const firstTask = events?.find((event) => event.workflowTaskCompletedEventAttributes);
    if (status.name !== 'RUNNING' || !firstTask) return false;
    await client.workflowService.resetWorkflowExecution({
      namespace: client.options.namespace,
      workflowExecution: { workflowId, runId },
      workflowTaskFinishEventId: firstTask.eventId,
      requestId: randomUUID(),
      reason: 'Writ was upgraded',
    });
    return true;
  } catch (error) {
    if (error instanceof WorkflowNotFoundError) return false;
    throw error;
  }
}
