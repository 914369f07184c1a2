import pg from 'pg';
import { WritError } from '../../../shared/errors.js';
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
import { type Connection, sendLast, withConnection } from './connection.js';
import { hadNoEffect, serverErrorOf } from './errors.js';
import { valuesOf } from './parameters.js';
import { RowCounter } from './row-counter.js';
import { markOf, transactionStatusOf } from './transaction-status.js';

/** How long the server keeps a transaction open for a worker that has stopped sending. */
const IDLE_TRANSACTION_MS = 20_000;

export const driver: SqlDriver = {
  name: 'PostgreSQL',
  usesTransaction: async ({ transaction }) => transaction !== false,
  withSession: (context, signal, work) =>
    withConnection(context, signal, (connection) => work(sessionOn(connection, context))),
  serverErrorOf,
  hadNoEffect,
};

function sessionOn(connection: Connection, context: SqlContext): SqlSession {
  const { client, socket, queryRow, loginPid, finish, cancel } = connection;
  const counter = new RowCounter(connection);
  let mode: 'read' | 'write' | 'autocommit' = 'read';
  let hasRun = false;
  return {
    socket,
    rowStream: client.connection.stream,
    async begin({ write, maxRows }, timeoutMs) {
      mode = write ? 'write' : 'read';
      await client.query(`BEGIN READ ${write ? 'WRITE' : 'ONLY'}; ${settingsFor(timeoutMs)}`);
      if (write && maxRows !== undefined) await counter.start();
      return { isUndoable: true };
    },
    async beginAutocommit(timeoutMs) {
      mode = 'autocommit';
      // Behind a pooler the setting would pass to another client, so there only the worker's cancel ends the statement.
      await queryRow(
        "SELECT pg_catalog.set_config('statement_timeout', $1, false) WHERE pg_catalog.pg_backend_pid() = $2::bigint",
        String(timeoutMs),
        String(loginPid),
      );
    },
    async run(statement, signal, onRow) {
      // Set read-only mode again: before PostgreSQL 16, a RESET in an earlier statement switches it off.
      if (mode === 'read' && hasRun) await client.query('SET TRANSACTION READ ONLY');
      hasRun = true;
      if (mode !== 'read') await assertQuotesAreClear(connection, statement);
      const values = await valuesOf(statement, client);
      signal.throwIfAborted();
      const send = (): Promise<StatementResult> => run(statement.query, values, client, onRow, context);
      const result = await (mode === 'autocommit' ? sendLast(client, send) : send());
      counter.note(result);
      return result;
    },
    findWrites: () => findWrites(connection),
    countRows: () => counter.total(),
    // Closing the connection rolls back. It also makes a pooler discard the session.
    undo: async () => 'whole',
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

/** Policy has judged the statement as PostgreSQL reads it by default. Two settings change where a string ends. */
async function assertQuotesAreClear({ queryRow }: Connection, { query }: Statement): Promise<void> {
  if (!/\\'|[^\0-\x7f]\\/.test(query)) return;
  const { standard, encoding } =
    await queryRow(`SELECT pg_catalog.current_setting('client_encoding') AS encoding,
    pg_catalog.current_setting('standard_conforming_strings') AS standard`);
  if (standard !== 'on' || /SJIS|JIS_2004|BIG5|GB|UHC|JOHAB/.test(String(encoding)))
    throw new WritError(
      'sql_error',
      "A backslash in the statement is ambiguous under this session's standard_conforming_strings or client_encoding. Nothing was changed. Pass the value in params.",
    );
}

async function run(
  text: string,
  values: unknown[],
  client: pg.Client,
  onRow: RowHandler,
  context: SqlContext,
): Promise<StatementResult> {
  let columns: Column[] | undefined;
  const columnsOf = ({ fields }: pg.QueryResultBase): Column[] => {
    columns ??= fields.map((field) => columnOf(field, context));
    return columns;
  };
  // The extended protocol takes one statement, so no COMMIT can hide behind a semicolon.
  const config = { text, values, rowMode: 'array', queryMode: 'extended' };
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
