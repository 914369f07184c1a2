import { randomUUID } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import { WorkflowNotFoundError } from '@temporalio/client';
import Libsql from 'libsql';
import { eventually } from '../../support/processes.js';

const unlessGone = (error) => {
  if (!(error instanceof WorkflowNotFoundError)) throw error;
};

export const terminate = (client, workflowId) =>
  client.workflow.getHandle(workflowId).terminate().catch(unlessGone);

/** Runs the workflow again from its start, open or not. */
export async function reset(client, workflowId) {
  const handle = client.workflow.getHandle(workflowId);
  const found = await handle.describe().catch(unlessGone);
  if (!found) return;
  const firstTask = await eventually('a first workflow task', async () =>
    (await handle.fetchHistory()).events.find((event) => event.workflowTaskCompletedEventAttributes),
  );
  await client.workflowService.resetWorkflowExecution({
    namespace: client.options.namespace,
    workflowExecution: { workflowId, runId: found.runId },
    workflowTaskFinishEventId: firstTask.eventId,
    requestId: randomUUID(),
    reason: 'a test',
  });
}

/** `meanwhile` runs while the process is frozen. */
export async function freeze(pid, forMs, meanwhile) {
  process.kill(pid, 'SIGSTOP');
  try {
    await Promise.all([sleep(forMs), meanwhile?.()]);
  } finally {
    process.kill(pid, 'SIGCONT');
  }
}

/** Takes a database's write lock, as an open `sqlite3` shell might. It gives the function that lets go. */
export function lockSqlite(file) {
  const database = new Libsql(file);
  database.exec('PRAGMA busy_timeout = 30000; BEGIN EXCLUSIVE');
  return () => {
    database.exec('ROLLBACK');
    database.close();
  };
}
