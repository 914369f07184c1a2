import { timeLimit } from '../../common/time-limit.js';
import type { SqlContext, TransactionMark, TransactionStatus } from '../driver.js';
import { type Connection, withConnection } from './connection.js';

/**
 * A value that changes at every server restart, after which transaction ids may be reused. It includes the
 * statistics' reset time, because crash recovery keeps the start time.
 */
const SERVER_RUN = `extract(epoch FROM pg_catalog.pg_postmaster_start_time()) || '/' ||
  extract(epoch FROM pg_catalog.pg_stat_get_bgwriter_stat_reset_time())`;

/**
 * Identifies the cluster and timeline. A promoted standby starts a new timeline, and reuses transaction ids.
 */
const LINEAGE = `(SELECT system_identifier FROM pg_catalog.pg_control_system()) || '/' ||
  left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8)`;

const FLUSH_WITHIN_MS = 10_000;
/**
 * The time limit for the flush behind a connection pooler. It is short because each write waits for a second
 * connection, so concurrent writes can exhaust the pool and block each other.
 */
const POOLED_FLUSH_WITHIN_MS = 1000;

/** What recovery needs to ask the server whether a transaction committed. */
export type PostgresMark = TransactionMark & {
  /** The status of `id` can be trusted while SERVER_RUN still has this value. */
  serverRun?: string;
  /** Set once `id` is in the write-ahead log. Its status can then be trusted after a crash too. */
  lineage?: string;
};

/** Collects what recovery needs in order to ask later whether the current transaction committed. */
export async function markOf(
  { queryRow, loginPid }: Connection,
  context: SqlContext,
  signal: AbortSignal,
): Promise<PostgresMark> {
  const { id, run, pid } = await queryRow(
    `SELECT pg_catalog.pg_current_xact_id() AS id, ${SERVER_RUN} AS run, pg_catalog.pg_backend_pid() AS pid`,
  );
  const withinMs = Number(pid) === loginPid ? FLUSH_WITHIN_MS : POOLED_FLUSH_WITHIN_MS;
  // Go on without a lineage if this fails: Aurora refuses the functions that read the log's position, and a
  // role may lack the right to call them.
  const lineage = await flushLog(context, timeLimit(withinMs, signal)).catch(() => undefined);
  return { id: String(id), serverRun: run ?? undefined, lineage };
}

/**
 * Commits a later transaction on a second connection, to flush the write-ahead log, and returns LINEAGE.
 * After a crash the server reuses ids that never reached the log, and could report lost work as committed.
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

async function askStatus(
  { id, serverRun, lineage }: PostgresMark,
  { queryRow }: Connection,
): Promise<string> {
  // Check identity and status in one query, because a pooler may send the next query to another server.
  const statusIf = (identity: string, expected: string): ReturnType<Connection['queryRow']> =>
    queryRow(
      `SELECT coalesce(pg_catalog.pg_xact_status($1::xid8), 'too old for the server to remember') AS status
        WHERE ${identity} = $2`,
      id,
      expected,
    );
  const inSameRun = serverRun && (await statusIf(SERVER_RUN, serverRun)).status;
  if (inSameRun) return inSameRun;
  if (!lineage)
    return 'not known, since the server has restarted, and the transaction id may have been reused';
  return (
    (await statusIf(LINEAGE, lineage)).status ??
    'not known, since the server has failed over or been restored'
  );
}
