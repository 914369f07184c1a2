// What the run reads back from Writ.

import { join } from 'node:path';
import { openSqlite } from '../../../dist/stores/ledger/database/sqlite.js';
import { eventually } from '../../support/processes.js';

/** Waits past the Schedule's next sweep, and past `unknown` where the target can tell what happened. */
export async function lastObservation(stack, operationId, { isRecoverable }) {
  const observation = await stack.client.get(operationId, '2m');
  return isRecoverable && observation.status === 'unknown'
    ? stack.final(operationId, 60_000).catch(() => observation)
    : observation;
}

export const workflowOf = async (stack, operationId) =>
  (await stack.client.record(operationId)).placement.workflowId;

/** The workflow of a subject's first operation since a time. An MCP client does not know its id in mid-call. */
export async function firstWorkflowOf(stack, subject, since) {
  const db = openSqlite(join(stack.home, 'ledger.db'));
  const first = db
    .selectFrom('operations')
    .select('workflowId')
    .where('identity', 'like', `%"${subject}"%`)
    .where('createdAt', '>=', since)
    .orderBy('createdAt');
  try {
    return (await eventually(`an operation of ${subject}`, () => first.executeTakeFirst())).workflowId;
  } finally {
    await db.destroy();
  }
}
