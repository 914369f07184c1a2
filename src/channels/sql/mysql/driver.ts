import { randomUUID } from 'node:crypto';
import { WritError } from '../../../shared/errors.js';
import { type SqlPayload, statementsOf } from '../action.js';
import type { SqlContext, SqlDriver, SqlSession } from '../driver.js';
import {
  insertMark,
  type MysqlMark,
  SERVER_IDENTITY,
  transactionStatusOf,
  unusable,
} from './commit-table.js';
import { type Connection, withConnection } from './connection.js';
import { hadNoEffect, serverErrorOf } from './errors.js';
import { RowCounter } from './row-counter.js';
import { runStatement } from './run-statement.js';
import { namesIn, usesTransaction } from './statement-kinds.js';

/** How long the server keeps a transaction open for a worker that has stopped sending. */
const IDLE_SECONDS = 20;
const CANCEL_WITHIN_MS = 5000;
const INCOMPLETE_ROLLBACK = 1196;

/** The tables in the account's sight whose engine has no transactions, such as MyISAM, Aria or MEMORY. */
const TABLES_WITHOUT_TRANSACTIONS = `SELECT LOWER(table_schema) AS db, LOWER(table_name) AS name,
    table_schema = DATABASE() AS isCurrent
  FROM information_schema.tables
  WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'sys')
    AND engine NOT IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')`;

export const driver: SqlDriver = {
  name: 'MySQL',
  usesTransaction,
  withSession: (context, signal, work) =>
    withConnection(context, signal, (connection) => work(sessionOn(connection, context))),
  serverErrorOf,
  hadNoEffect,
};

function sessionOn(connection: Connection, context: SqlContext): SqlSession {
  const { client, socket, stream, query } = connection;
  const { target } = context.destination;
  const commitTable = 'commitTable' in target ? target.commitTable : undefined;
  const counter = new RowCounter(connection);
  // A write is an XA transaction, because in one the server refuses whatever would commit, even inside a procedure.
  const xid = `'writ-${randomUUID()}'`;
  let server = '';
  let countsRows = false;
  let mark: MysqlMark | undefined;

  async function setUp(timeoutMs: number): Promise<void> {
    const [found] = await query(`SELECT VERSION() AS version, ${SERVER_IDENTITY} AS server`);
    server = String(found?.server);
    // MySQL's limit covers only SELECT. For other statements, the worker's KILL has to do.
    const timeout = found?.version?.includes('MariaDB')
      ? `max_statement_time = ${timeoutMs / 1000}`
      : `max_execution_time = ${timeoutMs}`;
    await query(`SET NAMES utf8mb4, SESSION ${timeout}, wait_timeout = ${IDLE_SECONDS}, autocommit = 1`);
  }

  const isRollbackIncomplete = async (): Promise<boolean> =>
    (await query<{ Code: number }>('SHOW WARNINGS')).some(({ Code }) => Code === INCOMPLETE_ROLLBACK);

  return {
    socket,
    rowStream: stream,
    async begin(payload, timeoutMs) {
      await setUp(timeoutMs);
      if (!payload.write) {
        await query('SET SESSION TRANSACTION READ ONLY');
        await query('START TRANSACTION READ ONLY');
        return { isUndoable: true };
      }
      const isUndoable = await checkEngines(connection, payload, commitTable);
      countsRows = payload.maxRows !== undefined;
      await query(`XA START ${xid}`);
      if (commitTable) mark = await insertMark(connection, commitTable, server);
      return { isUndoable };
    },
    beginAutocommit: setUp,
    run(statement, signal, onRow) {
      const run = (): ReturnType<SqlSession['run']> =>
        runStatement(connection, statement, signal, onRow, context);
      return countsRows ? counter.around(statement.query, run) : run();
    },
    // No statement that `usesTransaction` lets into a read can leave read-only mode.
    findWrites: async () => 'none',
    countRows: () => counter.total(),
    markTransaction: async () => mark,
    async finish(command) {
      if (command === 'ROLLBACK') return void (await query(command));
      await query(`XA END ${xid}`);
      await query(`XA COMMIT ${xid} ONE PHASE`);
    },
    async undo() {
      // After a deadlock the server has rolled back already, and refuses XA END.
      const wasIncomplete = await isRollbackIncomplete();
      await query(`XA END ${xid}`).catch(() => {});
      await query(`XA ROLLBACK ${xid}`);
      return wasIncomplete || (await isRollbackIncomplete()) ? 'partial' : 'whole';
    },
    cancel() {
      const signal = AbortSignal.timeout(CANCEL_WITHIN_MS);
      return withConnection(context, signal, async (second) => {
        signal.addEventListener('abort', () => second.socket.destroy());
        // Behind a load balancer, the same thread id on another server would be someone else's statement.
        const [found] = await second.query(`SELECT ${SERVER_IDENTITY} AS server`);
        if (found?.server !== server) throw new Error('The cancel reached another server');
        await second.query(`KILL QUERY ${Number(client.threadId)}`);
      });
    },
    statusOf: (transaction) => transactionStatusOf(transaction as MysqlMark, connection),
  };
}

/**
 * Whether a rollback undoes all that a write can do. A trigger or a view can lead to a table that no statement names,
 * so any table without transactions counts, except the server's own.
 */
async function checkEngines(
  { query }: Connection,
  payload: SqlPayload,
  commitTable?: string,
): Promise<boolean> {
  const found = await query<{ db: string; name: string; isCurrent: unknown }>(TABLES_WITHOUT_TRANSACTIONS);
  if (found.length === 0) return true;
  const names = new Set(statementsOf(payload).flatMap((statement) => namesIn(statement.query)));
  const tables = found.filter(({ db, isCurrent }) => db !== 'mysql' || names.has(db) || Number(isCurrent));
  const isCommitTable = ({ db, name, isCurrent }: (typeof found)[number]): boolean =>
    [`${db}.${name}`, Number(isCurrent) && name].includes(String(commitTable).toLowerCase());
  if (commitTable && tables.some(isCommitTable))
    throw unusable(commitTable, 'its engine has no transactions');
  const named = payload.maxRows === undefined ? undefined : tables.find(({ name }) => names.has(name));
  if (named)
    throw new WritError(
      'row_limit',
      `Nothing ran. The table ${named.name} has no transactions, so maxRows could not roll it back. Convert it to InnoDB, or drop maxRows.`,
    );
  return tables.length === 0;
}
