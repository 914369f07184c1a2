import { timeLimit } from '../../common/time-limit.js';
import type { SqlContext, TransactionMark, TransactionStatus } from '../driver.js';
import { type Connection, withConnection } from './connection.js';

/** Changes whenever transaction ids may be reused. Crash recovery keeps the start time, but resets the statistics. */
const SERVER_RUN = `extract(epoch FROM pg_catalog.pg_postmaster_start_time()) || '/' ||
  extract(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time())`;

/** An id means something only in one cluster, and on one timeline: a promoted standby hands it out anew. */
const LINEAGE = `(SELECT system_identifier FROM pg_catalog.pg_control_system()) || '/' ||
  left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8)`;

const FLUSH_WITHIN_MS = 10_000;
/** Every connection of a pool may be held by a write that is waiting for a second one. */
const POOLED_FLUSH_WITHIN_MS = 1000;

/** All that is needed to ask the server, later, what became of a transaction. */
export type PostgresMark = TransactionMark & {
  /** The server's answer about `id` is true for as long as this stays the same. */
  serverRun?: string;
  /** Set once `id` is in the server's log. The answer is then also true after a crash. */
  lineage?: string;
};

export async function markOf(
  { ask, loginPid }: Connection,
  context: SqlContext,
  signal: AbortSignal,
): Promise<PostgresMark> {
  const { id, run, pid } = await ask(
    `SELECT pg_catalog.pg_current_xact_id() AS id, ${SERVER_RUN} AS run, pg_catalog.pg_backend_pid() AS pid`,
  );
  const withinMs = Number(pid) === loginPid ? FLUSH_WITHIN_MS : POOLED_FLUSH_WITHIN_MS;
  // Aurora refuses the functions that read the log's position, and a role may lack the right to them.
  const lineage = await flushLog(context, timeLimit(withinMs, signal)).catch(() => undefined);
  return { id: String(id), serverRun: run ?? undefined, lineage };
}

/**
 * After a crash, the server reuses ids that never reached its log, and would then report lost work as
 * committed. So a later transaction is flushed first, on a second connection. Gives the lineage.
 */
function flushLog(context: SqlContext, signal: AbortSignal): Promise<string> {
  return withConnection(context, signal, async ({ client, socket }) => {
    signal.addEventListener('abort', () => socket.destroy());
    const results = await client.query(
      `SET LOCAL synchronous_commit = on; SELECT ${LINEAGE} AS lineage, pg_catalog.pg_logical_emit_message(true, 'writ', '')`,
    );
    return [results].flat().at(-1)?.rows[0].lineage;
  });
}

export async function transactionStatusOf(
  mark: PostgresMark,
  connection: Connection,
): Promise<TransactionStatus> {
  const status = await askStatus(mark, connection);
  return status === 'committed' || status === 'aborted' ? status : { unsettled: status };
}

async function askStatus({ id, serverRun, lineage }: PostgresMark, { ask }: Connection): Promise<string> {
  // One query each, since a pooler may send the next query to another server.
  const statusIf = (identity: string, expected: string): ReturnType<Connection['ask']> =>
    ask(
      `SELECT coalesce(pg_catalog.pg_xact_status($1::xid8), 'too old for the server to remember') AS status
        WHERE ${identity} = $2`,
      id,
      expected,
    );
  const inSameRun = serverRun && (await statusIf(SERVER_RUN, serverRun)).status;
  if (inSameRun) return inSameRun;
  if (!lineage)
    return 'not known, since the server has restarted, and its id could not be made to outlast that';
  return (
    (await statusIf(LINEAGE, lineage)).status ??
    'not known, since the server has failed over or been restored'
  );
}
