import pg from 'pg';
import { answerLost, type Outcome } from '../../shared/outcome.js';
import { countOf } from '../../shared/text.js';
import { Sending, TransientError } from '../common/remote/sending.js';
import { timeLimit } from '../common/time-limit.js';
import { defineChannel } from '../define-channel.js';
import { type SqlPayload, sql } from './action.js';
import { type Connection, type SqlContext, withConnection } from './connection.js';
import { type Ran, runStatements } from './statements.js';
import { markOf, type TransactionMark, transactionStatusOf } from './transaction-status.js';

/** How long the server keeps a transaction open for a worker that has fallen silent. */
const IDLE_TRANSACTION_MS = 20_000;
const STOP_WITHIN_MS = 5000;
const ASK_WITHIN_MS = 30_000;

/** The connection broke, or the server is going away: after a COMMIT these say nothing of its fate. */
const UNCLEAR_STATES = /^(08|53|57|58|XX|25P03|40003)/;
/** A deadlock, a lost race between transactions, or a server that is busy or restarting. */
const PASSING_STATES = /^(08|40001|40P01|53300|57P0[123]|25P03)/;
const QUERY_CANCELED = '57014';

type Note = Ran & { transaction: TransactionMark };

const nameOf = ({ target }: SqlPayload): string => `SQL on ${target}`;

export const channel = defineChannel(sql, {
  perform: (payload, context) =>
    Sending.run(context, nameOf(payload), (sending) =>
      withConnection(context, sending.signal, (connection) =>
        // Caught here, a refused statement is not recorded as a failure of the connection.
        transact(payload, connection, sending, context).catch((error) => refusalIn(error, sending)),
      ).catch((error) => refusalIn(error, sending)),
    ),

  async recover(payload, note, context) {
    const { transaction, ...ran } = note as Note;
    const signal = timeLimit(ASK_WITHIN_MS, context.interrupted);
    const fate = await withConnection(context, signal, (connection) => {
      signal.addEventListener('abort', () => connection.socket.destroy());
      return transactionStatusOf(transaction, connection);
    }).catch(
      (error) =>
        `not known, since the server cannot be asked (${context.known.maskText(String(error.message))})`,
    );
    if (fate === 'committed') return done(payload, ran);
    return fate === 'aborted'
      ? 'never_sent'
      : answerLost(nameOf(payload), `its transaction ${transaction.id} is ${fate}`);
  },
});

async function transact(
  payload: SqlPayload,
  connection: Connection,
  sending: Sending,
  context: SqlContext,
): Promise<Outcome> {
  const { client, ask, finish, socket } = connection;
  let stopping: Promise<unknown> | undefined;
  let hasBegun = false;
  const stop = (): void => {
    // A BEGIN may be waiting in a pooler's queue. A COMMIT is left to end as it will, and is then asked about.
    const mayBeRunning = hasBegun && !sending.isSent;
    setTimeout(() => socket.destroy(), mayBeRunning ? STOP_WITHIN_MS : 0).unref();
    if (mayBeRunning) stopping = connection.cancel().catch(() => socket.destroy());
  };
  sending.signal.addEventListener('abort', stop);
  try {
    await context.arm(null);
    await client.query(`BEGIN READ ${payload.write ? 'WRITE' : 'ONLY'}; ${settingsFor(context.timeoutMs)}`);
    hasBegun = true;
    const ran = await runStatements(payload, connection, sending.signal, context);
    if (!payload.write) {
      const { id } = await ask('SELECT pg_catalog.pg_current_xact_id_if_assigned() AS id');
      // A statement can find a way to switch read-only off, but nothing commits what it then does.
      const outcome = id ? await escapeOf(payload, connection) : done(payload, ran);
      await finish('ROLLBACK');
      return outcome;
    }
    const note: Note = { ...ran, transaction: await markOf(connection, context, sending.signal) };
    await sending.begin(socket, note);
    const committing = finish('COMMIT');
    await Promise.all([committing, context.sent()]);
    return done(payload, ran);
  } finally {
    sending.signal.removeEventListener('abort', stop);
    await stopping;
  }
}

/** A read that has written. No rollback undoes a change to a sequence. */
async function escapeOf(payload: SqlPayload, { ask }: Connection): Promise<Outcome> {
  const { sequence } = await ask(`SELECT relname AS sequence FROM pg_catalog.pg_locks
    JOIN pg_catalog.pg_class ON oid = relation WHERE pid = pg_catalog.pg_backend_pid() AND relkind = 'S'`);
  const caveat = sequence ? ', but a sequence may stay changed' : '';
  return {
    effect: sequence ? 'unknown' : 'none',
    summary: `${nameOf(payload)} was rolled back`,
    ranToEnd: Boolean(sequence),
    error: {
      code: 'sql_error',
      message: `It tried to write, and was rolled back${caveat}. Set write: true if it should.`,
    },
  };
}

/** Being a query, this also ends the time in which the transaction's mode could be changed. */
function settingsFor(timeoutMs: number): string {
  return `SELECT pg_catalog.set_config(name, value, true) FROM (VALUES
    ('statement_timeout', '${timeoutMs}'), ('idle_in_transaction_session_timeout', '${IDLE_TRANSACTION_MS}'),
    ('extra_float_digits', '3'), ('client_connection_check_interval', '1000')
  ) AS wanted (name, value) WHERE pg_catalog.current_setting(name, true) IS NOT NULL`;
}

function done(payload: SqlPayload, { result, answers }: Ran): Outcome {
  const summary = `${result.command} on ${payload.target}: ${countOf(Number(result.rowCount), 'row')}`;
  return { effect: payload.write ? 'applied' : 'none', summary, ranToEnd: true, result, answers };
}

/** The server's own "no", after which nothing is committed. Anything else is thrown on. */
function refusalIn(error: unknown, sending: Sending): Outcome {
  if (!(error instanceof pg.DatabaseError) || sending.stoppedFor) throw error;
  const { code = '', message, detail, hint } = error;
  if (sending.isSent && UNCLEAR_STATES.test(code)) throw error;
  if (!sending.isSent && PASSING_STATES.test(code) && !code.startsWith('40'))
    throw new TransientError(message);
  const said = sending.quoted([message, detail, hint].filter(Boolean).join('; '), 1000);
  const advice =
    code === '25006' ? 'Set write: true if it should write' : 'Correct it and send a new operationId';
  return {
    effect: 'none',
    summary: `${sending.what} was rolled back`,
    ranToEnd: false,
    result: { sqlState: code },
    error: {
      code: code === QUERY_CANCELED && /timeout/.test(message) ? 'timeout' : 'sql_error',
      message: `PostgreSQL said: ${said} (${code}). Nothing was changed. ${advice}.`,
    },
    isTransient: PASSING_STATES.test(code),
  };
}
