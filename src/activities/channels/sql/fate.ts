import { type Connection, type SqlContext, withConnection } from './connection.js';

/** An id means something only in one cluster, and on one timeline: a promoted standby hands it out anew. */
const LINEAGE = `(SELECT system_identifier FROM pg_catalog.pg_control_system()) || '/' ||
  left(pg_catalog.pg_walfile_name(pg_catalog.pg_current_wal_lsn()), 8)`;

/** All that is needed to ask the server, later, what became of a transaction. */
export type TransactionMark = { id: string; lineage?: string };

/**
 * After a crash, the server reuses ids that never reached its log, and would then report lost work as
 * committed. So a later transaction is flushed first. Without that, the mark has no lineage and proves nothing.
 */
export async function markOf(id: string, context: SqlContext, signal: AbortSignal): Promise<TransactionMark> {
  const flush = async ({ client, socket }: Connection): Promise<string> => {
    signal.addEventListener('abort', () => socket.destroy());
    const results = await client.query(
      `SET LOCAL synchronous_commit = on; SELECT ${LINEAGE} AS lineage, pg_catalog.pg_logical_emit_message(true, 'writ', '')`,
    );
    return [results].flat().at(-1)?.rows[0].lineage;
  };
  return { id, lineage: await withConnection(context, signal, flush).catch(() => undefined) };
}

export async function fateOf({ id, lineage }: TransactionMark, { ask }: Connection): Promise<string> {
  if (!lineage) return 'not known, since its id could not be made to outlast a crash of the server';
  const seen = await ask(`SELECT ${LINEAGE} AS lineage, pg_catalog.pg_xact_status($1::xid8) AS status`, id);
  if (seen.lineage !== lineage) return 'not known, since the server has failed over or been restored';
  return seen.status ?? 'too old for the server to remember';
}
