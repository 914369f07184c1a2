// Writ's ledger, and what the run reads back from it.

import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { openPostgres } from '../../../dist/stores/ledger/database/postgres.js';
import { openSqlite } from '../../../dist/stores/ledger/database/sqlite.js';
import { eventually } from '../../support/processes.js';
import { startPostgres } from '../../support/targets/postgres.js';
import { lockSqlite } from '../support/disturbances.js';

const OUTAGE_MS = 2000;

/** Each kind of ledger: its settings, how to read it, and how to take it away for a while. */
export const ledgers = {
  async postgres() {
    const server = await startPostgres();
    return {
      config: { ledger: { postgres: server.url } },
      open: () => openPostgres(server.url, 1),
      async interrupt() {
        await server.crash();
        await sleep(OUTAGE_MS).finally(server.start);
      },
      stop: server.stop,
    };
  },
  sqlite: () => ({
    open: ({ home }) => openSqlite(join(home, 'ledger.db')),
    interrupt: ({ home }) => sleep(OUTAGE_MS).finally(lockSqlite(join(home, 'ledger.db'))),
    stop() {},
  }),
};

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
export async function firstWorkflowOf({ stack, ledger }, subject, since) {
  const db = ledger.open(stack);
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
