import { fitObservation } from '../../../shared/fit-observation.js';
import type { Observation } from '../../../shared/observation.js';
import type { Outcome } from '../../../shared/outcome.js';
import { type Resolution, reportOf } from '../../../shared/recovery.js';
import { type Database, now } from '../database/tables.js';
import { markUndone } from './compensation.js';
import type { OperationIn } from './operation.js';
import { type Guard, inRound, type RowUpdater } from './row-updater.js';
import type { FINISHED } from './states.js';
import { settleWrites } from './writes.js';

/**
 * Replaces the effect of a finished operation with what a person states. No evidence is read, since the
 * sandbox is gone, and the receipt stays as it was signed. Returns false if the operation has changed since
 * it was read.
 */
export function correct(
  updater: RowUpdater,
  operation: OperationIn<(typeof FINISHED)[number]>,
  stated: Outcome,
  how: Omit<Resolution, 'at' | 'effect'>,
  audit: (db: Database) => Promise<unknown>,
): Promise<boolean> {
  const { key, round, outcome, lostWrites, startedAt, ticket } = operation;
  const before = operation.observation as Observation;
  const { effect, summary, error, result } = stated;
  const recovery = {
    ...(operation.recovery ?? {
      sentAt: startedAt,
      sends: startedAt ? [{ at: startedAt, ticketId: ticket.jti }] : [],
    }),
    resolution: { ...how, at: now(), effect },
  };
  const observation = fitObservation({
    ...before,
    // Change the status only if the effect changes. Confirming an effect must not hide a failed check or exit
    // code.
    ...(effect !== before.effect && { status: error ? 'failed' : 'completed', summary, error }),
    effect,
    effectBasis: 'stated',
    result,
    recovery: reportOf(recovery),
  });
  const hasSameLostWrites: Guard = (row) =>
    lostWrites ? row('lostWrites', '=', JSON.stringify(lostWrites)) : row('lostWrites', 'is', null);
  const fields = {
    observation,
    status: observation.status,
    effect,
    outcome: { ...stated, usage: outcome?.usage },
    recovery,
    lostWrites: undefined,
    round: round + 1,
  };
  return updater.apply(key, 'correct', fields, [inRound(round), hasSameLostWrites], {
    async also(db) {
      await settleWrites(db, key, effect, { includeProxyWrites: true });
      await markUndone(db, operation, observation);
      await audit(db);
    },
  });
}
