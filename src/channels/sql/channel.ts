import { hasCode, WritError } from '../../shared/errors.js';
import { answerLost, neverStarted, type Outcome } from '../../shared/outcome.js';
import { SendAttempt } from '../common/remote/send-attempt.js';
import { timeLimit } from '../common/time-limit.js';
import { defineChannel } from '../define-channel.js';
import { sql } from './action.js';
import { autocommit } from './autocommit.js';
import type { SqlContext, SqlDriver, SqlTarget, TransactionStatus } from './driver.js';
import { nameOf, refusalIn, successOutcome } from './outcomes.js';
import { type RecoveryToken, transact } from './transaction.js';

const ASK_WITHIN_MS = 30_000;

/** Each client library is loaded when the first action needs it. */
const drivers: Record<SqlTarget['kind'], () => Promise<{ driver: SqlDriver }>> = {
  postgres: () => import('./postgres/driver.js'),
  mysql: () => import('./mysql/driver.js'),
};

const driverOf = async ({ destination }: SqlContext): Promise<SqlDriver> =>
  (await drivers[destination.target.kind]()).driver;

export const channel = defineChannel(sql, {
  async perform(payload, context) {
    const driver = await driverOf(context);
    return SendAttempt.run(context, nameOf(payload), async (sendAttempt) => {
      const run = (await driver.usesTransaction(payload, context)) ? transact : autocommit;
      const refused = (error: unknown): Outcome => refusalIn(error, driver, sendAttempt);
      // Catch a statement's error inside `withSession`, which would log it as a failed connection. The outer
      // catch handles a server that refuses the login.
      return driver
        .withSession(context, sendAttempt.signal, (session) =>
          run({ payload, driver, session, sendAttempt, context }).catch((error) =>
            error instanceof WritError && hasCode(error, 'sql_error', 'row_limit') && !sendAttempt.isSent
              ? neverStarted(error)
              : refused(error),
          ),
        )
        .catch(refused);
    });
  },

  async recover(payload, recoveryToken, context) {
    const { transaction, result, answers = [] } = recoveryToken as RecoveryToken;
    if (!transaction) return undefined;
    const signal = timeLimit(ASK_WITHIN_MS, context.interrupted);
    const status = await (await driverOf(context))
      .withSession(context, signal, (session) => {
        signal.addEventListener('abort', () => session.socket.destroy());
        return session.statusOf(transaction);
      })
      .catch(
        (error): TransactionStatus => ({
          unsettled: `in an unknown state, because the server cannot be asked (${context.known.maskText(String(error.message))})`,
        }),
      );
    if (status === 'committed')
      return result
        ? successOutcome(payload, { result, answers })
        : { effect: 'applied', summary: `${nameOf(payload)} was committed`, ranToEnd: true };
    if (status === 'aborted' && result) return 'never_sent';
    const state =
      status === 'aborted'
        ? 'rolled back, but it may have changed a table that has no transactions'
        : status.unsettled;
    return answerLost(nameOf(payload), `its transaction ${transaction.id} is ${state}`);
  },
});
