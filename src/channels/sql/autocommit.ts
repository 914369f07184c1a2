import { hasCode } from '../../shared/errors.js';
import type { Outcome } from '../../shared/outcome.js';
import { type Statement, statementsOf } from './action.js';
import { failedMidway, successOutcome } from './outcomes.js';
import { type SqlRun, stoppable } from './run.js';
import { runStatements } from './statements.js';

/** Runs one statement outside a transaction. Sending it is the irreversible step, so a lost answer leaves a doubt. */
export function autocommit(run: SqlRun): Promise<Outcome> {
  const { payload, driver, session, sendAttempt, context } = run;
  const statement = statementsOf(payload)[0] as Statement;
  return stoppable(run, async (cancellable) => {
    await session.beginAutocommit(context.timeoutMs);
    await sendAttempt.beforeSend(session.socket);
    try {
      const [executed] = await Promise.all([
        cancellable(() => runStatements(payload, session, sendAttempt.signal, context)),
        context.sent(),
      ]);
      return successOutcome(payload, executed);
    } catch (error) {
      const serverError = driver.serverErrorOf(error);
      // A driver throws `sql_error` itself only for a statement that it has not sent.
      if (hasCode(error, 'sql_error') || (serverError && driver.hadNoEffect(statement, error)))
        sendAttempt.isSent = false;
      else if (serverError && !sendAttempt.stopReason) return failedMidway(serverError, driver, sendAttempt);
      throw error;
    }
  });
}
