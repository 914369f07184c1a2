import { randomUUID } from 'node:crypto';
import type { SqlContext, SqlDriver, SqlSession } from '../driver.js';
import { insertMark, type MysqlMark, SERVER_IDENTITY, transactionStatusOf } from './commit-table.js';
import { type Connection, withConnection } from './connection.js';
import { checkEngines } from './engines.js';
import { hadNoEffect, serverErrorOf } from './errors.js';
import { RowCounter } from './row-counter.js';
import { runStatement } from './run-statement.js';
import { usesTransaction } from './statement-kinds.js';

/** How long the server keeps a transaction open for a worker that has stopped sending. */
const IDLE_SECONDS = 20;
const CANCEL_WITHIN_MS = 5000;
const INCOMPLETE_ROLLBACK = 1196;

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
  const { name, target } = context.destination;
  const requester = { owner: name };
  const commitTable = 'commitTable' in target ? target.commitTable : undefined;
  const counter = new RowCounter(connection, requester);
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
      const isUndoable = await checkEngines(connection, payload, commitTable, requester);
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
    endStatements: async () => void (await query(`XA END ${xid}`)),
    finish: async (command) =>
      void (await query(command === 'COMMIT' ? `XA COMMIT ${xid} ONE PHASE` : command)),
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
