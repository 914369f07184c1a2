import pg from 'pg';
import type { Statement } from '../action.js';
import type {
  Cell,
  Column,
  RowHandler,
  SqlContext,
  SqlDriver,
  SqlSession,
  StatementResult,
} from '../driver.js';
import { columnOf } from './columns.js';
import { type Connection, withConnection } from './connection.js';
import { serverErrorOf } from './errors.js';
import { valuesOf } from './parameters.js';
import { markOf, transactionStatusOf } from './transaction-status.js';

/** How long the server keeps a transaction open for a worker that has stopped sending. */
const IDLE_TRANSACTION_MS = 20_000;

export const postgresDriver: SqlDriver = {
  name: 'PostgreSQL',
  withSession: (context, signal, work) =>
    withConnection(context, signal, (connection) => work(sessionOn(connection, context))),
  serverErrorOf,
};

function sessionOn(connection: Connection, context: SqlContext): SqlSession {
  const { client, socket, finish, cancel } = connection;
  let isReadOnly = true;
  let hasRun = false;
  return {
    socket,
    rowStream: client.connection.stream,
    async begin({ mayWrite, timeoutMs }) {
      isReadOnly = !mayWrite;
      await client.query(`BEGIN READ ${mayWrite ? 'WRITE' : 'ONLY'}; ${settingsFor(timeoutMs)}`);
    },
    async run(statement, signal, onRow) {
      // Set read-only mode again: before PostgreSQL 16, a RESET in an earlier statement switches it off.
      if (isReadOnly && hasRun) await client.query('SET TRANSACTION READ ONLY');
      hasRun = true;
      return run(statement, client, signal, onRow, context);
    },
    findWrites: () => findWrites(connection),
    markTransaction: (signal) => markOf(connection, context, signal),
    finish,
    cancel,
    statusOf: (transaction) => transactionStatusOf(transaction, connection),
  };
}

/**
 * The SQL that applies the transaction's settings. It is a SELECT and not a SET, because PostgreSQL refuses
 * to make a transaction read-write after its first query.
 */
function settingsFor(timeoutMs: number): string {
  return `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES
    ('statement_timeout', '${timeoutMs}'), ('idle_in_transaction_session_timeout', '${IDLE_TRANSACTION_MS}'),
    ('extra_float_digits', '3'), ('client_connection_check_interval', '1000')
  ) AS wanted (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`;
}

async function run(
  statement: Statement,
  client: pg.Client,
  signal: AbortSignal,
  onRow: RowHandler,
  context: SqlContext,
): Promise<StatementResult> {
  const values = await valuesOf(statement, client);
  signal.throwIfAborted();
  let columns: Column[] | undefined;
  const columnsOf = ({ fields }: pg.QueryResultBase): Column[] => {
    columns ??= fields.map((field) => columnOf(field, context));
    return columns;
  };
  // The extended protocol takes one statement, so no COMMIT can hide behind a semicolon.
  const config = { text: statement.query, values, rowMode: 'array', queryMode: 'extended' };
  const ended = await new Promise<pg.QueryResultBase>((resolve, reject) => {
    client
      .query(new pg.Query(config))
      .on('row', (cells, partial) => onRow(cells as Cell[], columnsOf(partial as pg.QueryResultBase)))
      .on('error', reject)
      .on('end', resolve);
  });
  return { command: ended.command, rowCount: ended.rowCount, columns: columnsOf(ended) };
}

/**
 * Detects a write by the transaction having an id, which PostgreSQL assigns at the first write. Sequences are
 * reported separately, because no rollback undoes a change to a sequence.
 */
async function findWrites({ queryRow }: Connection): ReturnType<SqlSession['findWrites']> {
  const { id } = await queryRow('SELECT pg_catalog.pg_current_xact_id_if_assigned() AS id');
  if (!id) return 'none';
  const { sequence } = await queryRow(`SELECT relname AS sequence FROM pg_catalog.pg_locks
    JOIN pg_catalog.pg_class ON oid = relation WHERE pid = pg_catalog.pg_backend_pid() AND relkind = 'S'`);
  return sequence ? 'sequence' : 'undoable';
}
