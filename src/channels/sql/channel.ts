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

const driverOf = ({ destination }: SqlContext): SqlDriver => drivers[destination.target.kind];

/** Stored just before the commit, so that the result can be given even if the commit's answer is lost. */
type RecoveryToken = StatementsResult & { transaction: TransactionMark };

const nameOf = ({ target }: SqlPayload): string => `SQL on ${target}`;

export const channel = defineChannel(sql, {
  perform(payload, context) {
    const driver = driverOf(context);
    return SendAttempt.run(context, nameOf(payload), (sendAttempt) => {
      const refused = (error: unknown): Outcome => refusalIn(error, driver, sendAttempt);
      // The inner catch keeps a refused statement from being recorded as a failure of the connection.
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
          unsettled: `not known, since the server cannot be asked (${context.known.maskText(String(error.message))})`,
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
    // Only a running statement is cancelled. A BEGIN may be waiting in a pooler's queue, and a COMMIT that
    // was sent is left to finish: recovery asks for its status.
    const mayBeRunning = hasBegun && !sendAttempt.isSent;
    setTimeout(() => socket.destroy(), mayBeRunning ? STOP_WITHIN_MS : 0).unref();
    if (mayBeRunning) stopping = session.cancel().catch(() => socket.destroy());
  };
  sendAttempt.signal.addEventListener('abort', stop);
  try {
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
    await sendAttempt.begin(socket, recoveryToken);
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
  if (!refusal || sendAttempt.stoppedFor) throw error;
  const { sqlState, message, details, cause, provesRollback } = refusal;
  if (sendAttempt.isSent && !provesRollback) throw error;
  if (!sendAttempt.isSent && cause === 'unavailable') throw new TransientError(message);
  const reportedText = sendAttempt.quoted([message, ...details].filter(Boolean).join('; '), 1000);
  const advice =
    cause === 'read_only' ? 'Set write: true if it should write' : 'Correct it and send a new operationId';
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
