import type { Outcome } from '../../shared/outcome.js';
import type { TransactionMark } from './driver.js';
import {
  forbiddenWrite,
  overRowLimit,
  partlyRolledBack,
  successOutcome,
  withChangesLeft,
} from './outcomes.js';
import { type Cancellable, type SqlRun, stoppable } from './run.js';
import { runStatements, type StatementsResult } from './statements.js';

/**
 * Stored just before the commit, so that the result can be given even if the commit's answer is lost. It has no
 * result if it was stored before the statements ran, and no transaction if the server cannot be asked about one.
 */
export type RecoveryToken = Partial<StatementsResult> & { transaction?: TransactionMark };

/** Runs the statements in one transaction, which commits only if the action writes. */
export function transact(run: SqlRun): Promise<Outcome> {
  const { payload, session, context } = run;
  return stoppable(run, async (cancellable) => {
    // Nothing needs recovering yet, since the server rolls back if the connection is lost. A resend is recorded by
    // each call of `arm`, so it makes only the one before its commit.
    if (!context.resend) await context.arm(null);
    const { isUndoable } = await session.begin(payload, context.timeoutMs);
    return payload.write ? write(run, cancellable, isUndoable) : cancellable(() => read(run));
  });
}

async function read({ payload, session, sendAttempt, context }: SqlRun): Promise<Outcome> {
  const executed = await runStatements(payload, session, sendAttempt.signal, context);
  const writes = await session.findWrites();
  // Always roll back: a statement can switch read-only mode off, and then write.
  await session.finish('ROLLBACK');
  return writes === 'none'
    ? successOutcome(payload, executed)
    : forbiddenWrite(payload, writes === 'sequence');
}

async function write(run: SqlRun, cancellable: Cancellable, isUndoable: boolean): Promise<Outcome> {
  const { payload, driver, session, sendAttempt, context } = run;
  const { maxRows } = payload;
  const recordIntent = async (executed?: StatementsResult): Promise<void> => {
    const transaction = await session.markTransaction(sendAttempt.signal);
    const token: RecoveryToken = { ...executed, ...(transaction && { transaction }) };
    await sendAttempt.beforeSend(session.socket, token);
  };
  // If a rollback may not undo everything, the irreversible step is the first statement, and not the commit.
  if (!isUndoable) await recordIntent();

  let executed: StatementsResult;
  try {
    executed = await cancellable(() => runStatements(payload, session, sendAttempt.signal, context));
    const touched = maxRows === undefined ? 0 : await cancellable(() => session.countRows());
    if (typeof touched !== 'number' || touched > (maxRows ?? 0)) {
      const outcome = overRowLimit(payload, touched);
      return (await session.undo()) === 'whole' ? outcome : withChangesLeft(outcome);
    }
  } catch (error) {
    const undone = await session.undo().catch(() => undefined);
    if (undone === 'partial') return partlyRolledBack(error, driver, sendAttempt);
    if (undone === 'whole') sendAttempt.isSent = false;
    // A server error must not be taken for proof of a rollback that the server did not confirm.
    throw sendAttempt.isSent ? new Error('the rollback was not confirmed', { cause: error }) : error;
  }

  if (isUndoable) await recordIntent(executed);
  // This also notices a connection that the server closed while the intent was being recorded.
  await session.endStatements?.().catch((error) => {
    sendAttempt.isSent = !isUndoable;
    throw isUndoable ? error : new Error('the commit could not be sent', { cause: error });
  });
  await Promise.all([session.finish('COMMIT'), context.sent()]);
  return successOutcome(payload, executed);
}
