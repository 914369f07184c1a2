import { answerLost, type Outcome } from '../../shared/outcome.js';
import { countOf } from '../../shared/text.js';
import { SendAttempt, TransientError } from '../common/remote/send-attempt.js';
import { timeLimit } from '../common/time-limit.js';
import { defineChannel } from '../define-channel.js';
import { type SqlPayload, sql } from './action.js';
import type {
  SqlContext,
  SqlDriver,
  SqlSession,
  SqlTarget,
  TransactionMark,
  TransactionStatus,
} from './driver.js';
import { postgresDriver } from './postgres/driver.js';
import { runStatements, type StatementsResult } from './statements.js';

const STOP_WITHIN_MS = 5000;
const ASK_WITHIN_MS = 30_000;

const drivers: Record<SqlTarget['kind'], SqlDriver> = { postgres: postgresDriver };

const ADVICE: Record<string, string> = {
  read_only: 'Set write: true if it should write',
  timeout: 'Raise timeoutMs or simplify the statement, and send a new operationId',
  conflict: 'Try again with a new operationId',
  unavailable: 'Try again with a new operationId',
};

const driverOf = ({ destination }: SqlContext): SqlDriver => drivers[destination.target.kind];

/** Stored just before the commit, so that the result can be given even if the commit's answer is lost. */
type RecoveryToken = StatementsResult & { transaction: TransactionMark };

const nameOf = ({ target }: SqlPayload): string => `SQL on ${target}`;

export const channel = defineChannel(sql, {
  perform(payload, context) {
    const driver = driverOf(context);
    return SendAttempt.run(context, nameOf(payload), (sendAttempt) => {
      const refused = (error: unknown): Outcome => refusalIn(error, driver, sendAttempt);
      // Catch a statement's error inside `withSession`, which would log it as a failed connection. The outer
      // catch handles a server that refuses the login.
      return driver
        .withSession(context, sendAttempt.signal, (session) =>
          transact(payload, session, sendAttempt, context).catch(refused),
        )
        .catch(refused);
    });
  },

  async recover(payload, recoveryToken, context) {
    const { transaction, ...executed } = recoveryToken as RecoveryToken;
    const signal = timeLimit(ASK_WITHIN_MS, context.interrupted);
    const status = await driverOf(context)
      .withSession(context, signal, (session) => {
        signal.addEventListener('abort', () => session.socket.destroy());
        return session.statusOf(transaction);
      })
      .catch(
        (error): TransactionStatus => ({
          unsettled: `in an unknown state, because the server cannot be asked (${context.known.maskText(String(error.message))})`,
        }),
      );
    if (status === 'committed') return successOutcome(payload, executed);
    return status === 'aborted'
      ? 'never_sent'
      : answerLost(nameOf(payload), `its transaction ${transaction.id} is ${status.unsettled}`);
  },
});

async function transact(
  payload: SqlPayload,
  session: SqlSession,
  sendAttempt: SendAttempt,
  context: SqlContext,
): Promise<Outcome> {
  const { socket } = session;
  let stopping: Promise<unknown> | undefined;
  let hasBegun = false;
  const stop = (): void => {
    // Ask the server to cancel only while a statement may be running, and otherwise just close the socket. A
    // BEGIN in a pooler's queue has nothing to cancel. A COMMIT may still complete, so recovery asks for its status.
    const mayBeRunning = hasBegun && !sendAttempt.isSent;
    setTimeout(() => socket.destroy(), mayBeRunning ? STOP_WITHIN_MS : 0).unref();
    if (mayBeRunning) stopping = session.cancel().catch(() => socket.destroy());
  };
  sendAttempt.signal.addEventListener('abort', stop);
  try {
    // Nothing needs recovering before COMMIT, since the server rolls back if the connection is lost.
    await context.arm(null);
    await session.begin({ mayWrite: payload.write, timeoutMs: context.timeoutMs });
    hasBegun = true;
    const executed = await runStatements(payload, session, sendAttempt.signal, context);
    if (!payload.write) {
      const writes = await session.findWrites();
      // Always roll back: a statement can switch read-only mode off, and then write.
      const outcome =
        writes === 'none'
          ? successOutcome(payload, executed)
          : forbiddenWrite(payload, writes === 'sequence');
      await session.finish('ROLLBACK');
      return outcome;
    }
    const recoveryToken: RecoveryToken = {
      ...executed,
      transaction: await session.markTransaction(sendAttempt.signal),
    };
    await sendAttempt.beforeSend(socket, recoveryToken);
    const committing = session.finish('COMMIT');
    await Promise.all([committing, context.sent()]);
    return successOutcome(payload, executed);
  } finally {
    sendAttempt.signal.removeEventListener('abort', stop);
    await stopping;
  }
}

/** The outcome of a read-only transaction that wrote anyway. */
function forbiddenWrite(payload: SqlPayload, changedSequence: boolean): Outcome {
  const caveat = changedSequence ? ', but a sequence may stay changed' : '';
  return {
    effect: changedSequence ? 'unknown' : 'none',
    summary: `${nameOf(payload)} was rolled back`,
    ranToEnd: changedSequence,
    error: {
      code: 'sql_error',
      message: `It tried to write, and was rolled back${caveat}. Set write: true if it should.`,
    },
  };
}

function successOutcome(payload: SqlPayload, { result, answers }: StatementsResult): Outcome {
  const summary = `${result.command} on ${payload.target}: ${countOf(Number(result.rowCount), 'row')}`;
  return { effect: payload.write ? 'applied' : 'none', summary, ranToEnd: true, result, answers };
}

/** The outcome for a server error that proves nothing was committed. Any other error is rethrown. */
function refusalIn(error: unknown, driver: SqlDriver, sendAttempt: SendAttempt): Outcome {
  const refusal = driver.serverErrorOf(error);
  if (!refusal || sendAttempt.stopReason) throw error;
  const { sqlState, message, details, cause, provesRollback } = refusal;
  if (sendAttempt.isSent && !provesRollback) throw error;
  if (!sendAttempt.isSent && cause === 'unavailable') throw new TransientError(message);
  const reportedText = sendAttempt.quoted([message, ...details].filter(Boolean).join('; '), 1000);
  const advice = (cause && ADVICE[cause]) ?? 'Correct the statement and send a new operationId';
  const problem = `${driver.name} said: ${reportedText} (${sqlState})`;
  return {
    effect: 'none',
    summary: `${sendAttempt.what} was rolled back`,
    ranToEnd: false,
    result: { sqlState },
    problem,
    error: {
      code: cause === 'timeout' ? 'timeout' : 'sql_error',
      message: `${problem}. Nothing was changed. ${advice}.`,
    },
    isTransient: cause === 'conflict' || cause === 'unavailable',
  };
}
