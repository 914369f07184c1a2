import { messageOf } from '../../shared/errors.js';
import { answeredInDoubt, type Outcome } from '../../shared/outcome.js';
import { countOf } from '../../shared/text.js';
import { type SendAttempt, TransientError } from '../common/remote/send-attempt.js';
import type { SqlPayload } from './action.js';
import type { RowsTouched, ServerError, SqlDriver } from './driver.js';
import type { StatementsResult } from './statements.js';

const ADVICE: Record<ServerError['cause'], string> = {
  read_only: 'Set write: true if it should write',
  timeout: 'Raise timeoutMs or simplify the statement, and send a new operationId',
  conflict: 'Try again with a new operationId',
  unavailable: 'Try again with a new operationId',
  in_transaction: 'Send the statement alone, with write: true and transaction: false',
  other: 'Correct the statement and send a new operationId',
};

export const nameOf = ({ target }: SqlPayload): string => `SQL on ${target}`;

export function successOutcome(payload: SqlPayload, { result, answers }: StatementsResult): Outcome {
  const summary = `${result.command} on ${payload.target}: ${countOf(Number(result.rowCount), 'row')}`;
  return { effect: payload.write ? 'applied' : 'none', summary, ranToEnd: true, result, answers };
}

/** The outcome of a read-only transaction that wrote anyway. */
export function forbiddenWrite(payload: SqlPayload, changedSequence: boolean): Outcome {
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

/** The outcome of a write that was rolled back because of `maxRows`. */
export function overRowLimit(payload: SqlPayload, touched: RowsTouched): Outcome {
  const [problem, advice] =
    typeof touched === 'number'
      ? [
          `It touched ${countOf(touched, 'row')}, and maxRows is ${payload.maxRows}`,
          'Narrow it, or raise maxRows',
        ]
      : [
          `Its rows cannot be counted for maxRows, because ${touched.uncountable}`,
          'Change it, or drop maxRows',
        ];
  return {
    effect: 'none',
    summary: `${nameOf(payload)} was rolled back`,
    ranToEnd: false,
    result: typeof touched === 'number' ? { rowCount: touched } : undefined,
    problem,
    error: {
      code: 'row_limit',
      message: `${problem}. Nothing was changed. ${advice}, and send a new operationId.`,
    },
  };
}

/** The outcome of a failure whose rollback, the server says, left changes behind. */
export function partlyRolledBack(error: unknown, driver: SqlDriver, sendAttempt: SendAttempt): Outcome {
  const serverError = driver.serverErrorOf(error);
  const stopped = sendAttempt.stopReason === 'interrupted' ? undefined : sendAttempt.stopReason;
  const cause = serverError
    ? describe(serverError, driver, sendAttempt)
    : sendAttempt.quoted(messageOf(error));
  const problem = stopped ? `It was stopped (${stopped})` : cause;
  return withChangesLeft({
    effect: 'partial',
    summary: `${sendAttempt.what} was rolled back`,
    ranToEnd: false,
    result: serverError && { sqlState: serverError.sqlState },
    problem,
    error: { code: stopped ?? 'sql_error', message: problem },
  });
}

/** Corrects the outcome of a rollback that could not undo everything. */
export const withChangesLeft = (outcome: Outcome): Outcome => ({
  ...outcome,
  effect: 'partial',
  summary: `${outcome.summary} only in part`,
  error: outcome.error && {
    code: outcome.error.code,
    message: `${outcome.problem}. Its changes to tables that have no transactions, such as MyISAM tables, remain. Check them before you send it again.`,
  },
});

/** The outcome of an error from a statement that ran outside a transaction, and may have done part of its work. */
export function failedMidway(error: ServerError, driver: SqlDriver, sendAttempt: SendAttempt): Outcome {
  const problem = describe(error, driver, sendAttempt);
  return answeredInDoubt(
    {
      effect: 'unknown',
      summary: `${sendAttempt.what} failed outside a transaction`,
      ranToEnd: false,
      result: { sqlState: error.sqlState },
      problem,
    },
    { code: 'sql_error', message: `${problem}.` },
  );
}

/** The outcome for a server error that proves nothing was committed. Any other error is rethrown. */
export function refusalIn(error: unknown, driver: SqlDriver, sendAttempt: SendAttempt): Outcome {
  const refusal = driver.serverErrorOf(error);
  if (!refusal || sendAttempt.stopReason) throw error;
  const { sqlState, message, cause, provesRollback } = refusal;
  if (sendAttempt.isSent && !provesRollback) throw error;
  if (!sendAttempt.isSent && cause === 'unavailable') throw new TransientError(message);
  const problem = describe(refusal, driver, sendAttempt);
  return {
    effect: 'none',
    summary: `${sendAttempt.what} was rolled back`,
    ranToEnd: false,
    result: { sqlState },
    problem,
    error: {
      code: cause === 'timeout' ? 'timeout' : 'sql_error',
      message: `${problem}. Nothing was changed. ${ADVICE[cause]}.`,
    },
    isTransient: cause === 'conflict' || cause === 'unavailable',
  };
}

function describe(
  { sqlState, message, details }: ServerError,
  driver: SqlDriver,
  sendAttempt: SendAttempt,
): string {
  const reportedText = sendAttempt.quoted([message, ...details].filter(Boolean).join('; '), 1000);
  return `${driver.name} said: ${reportedText} (${sqlState})`;
}
