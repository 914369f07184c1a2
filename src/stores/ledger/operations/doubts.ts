import { isDeepStrictEqual } from 'node:util';
import { WritError } from '../../../shared/errors.js';
import type { Json } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import { hasOutput, type Outcome } from '../../../shared/outcome.js';
import type { Actor } from '../../../shared/record.js';
import type { Recovery, Resolution } from '../../../shared/recovery.js';
import { outcomeOfRuling, type Ruling } from '../../../shared/resolution.js';
import { appendAudit } from '../../audit/audit-log.js';
import { now } from '../database/tables.js';
import { correct } from './corrections.js';
import type { Operation } from './operation.js';
import { type Guard, inRound, isSet, type MoveOptions, type RowUpdater, unset } from './row-updater.js';
import { observe } from './views.js';
import { settleWrites } from './writes.js';

/** The operation as its mover last saw it. */
type Seen = Pick<Operation, 'key' | 'round'>;

const stillOpen = ({ round }: Seen): Guard[] => [inRound(round), isSet('doubtedAt')];
const closed = {
  doubtedAt: undefined,
  observation: undefined,
  status: 'running',
  progress: undefined,
} as const;

/**
 * The changes to an operation that may have happened. Until the doubt is closed, its outcome and its
 * Observation are provisional. A resend and a close each take a round, so only one of two rivals wins.
 */
export class Doubts {
  constructor(private readonly updater: RowUpdater) {}

  /** In place of the round's outcome. A doubt may last for days, so it gives up its seat. */
  open({ key, round }: Seen, outcome: Outcome, recovery: Recovery): Promise<boolean> {
    return this.updater.apply(key, { outcome, recovery, doubtedAt: now(), seat: undefined }, [
      inRound(round),
      unset('outcome'),
    ]);
  }

  /** For an action that is known to have begun a job, which is now to be stopped. */
  openAgain({ key, round }: Seen, outcome: Outcome, recovery: Recovery): Promise<boolean> {
    const guards = [inRound(round), isSet('outcome'), unset('doubtedAt', 'finishedAt')];
    return this.updater.apply(key, { outcome, recovery, doubtedAt: now(), seat: undefined }, guards);
  }

  note(seen: Seen, recovery: Recovery): Promise<boolean> {
    return this.updater.apply(seen.key, { recovery }, stillOpen(seen));
  }

  /** Lets those who wait go, with what can be said so far. */
  declareUnknown(seen: Seen, recovery: Recovery, observation: Observation): Promise<boolean> {
    const fields = { recovery, observation, status: 'unknown', phase: 'reconcile' } as const;
    return this.updater.apply(seen.key, fields, stillOpen(seen));
  }

  /** Makes callers wait for the next look, which has news. */
  expectNews(seen: Seen): Promise<boolean> {
    return this.updater.apply(seen.key, { observation: undefined, status: 'running' }, stillOpen(seen));
  }

  /** The last commit before a resend. It loses to a cancel and to a resolution. */
  armResend(seen: Seen, recovery: Recovery, note: Json): Promise<boolean> {
    const guards = [...stillOpen(seen), unset('cancelRequestedAt')];
    return this.updater.apply(seen.key, { recovery, note, round: seen.round + 1 }, guards);
  }

  close(
    seen: Seen,
    outcome: Outcome,
    recovery: Recovery,
    how: Omit<Resolution, 'at' | 'effect'>,
    options?: MoveOptions,
  ): Promise<boolean> {
    const fields = {
      ...closed,
      outcome,
      lostWrites: undefined,
      round: seen.round + 1,
      recovery: { ...recovery, resolution: { ...how, at: now(), effect: outcome.effect } },
      ...(hasOutput(outcome) && { savedAt: undefined }),
    };
    return this.updater.apply(seen.key, fields, stillOpen(seen), {
      async also(db) {
        await settleWrites(db, seen.key, outcome.effect, { andOpen: true });
        await options?.also?.(db);
      },
    });
  }

  /** Only after the target's own proof that the attempt had no effect. The action is then as good as new. */
  startOver(seen: Seen, { sentAt, sends }: Recovery): Promise<boolean> {
    const fresh = { outcome: undefined, note: undefined, armedAt: undefined, savedAt: undefined };
    const fields = { ...closed, ...fresh, round: seen.round + 1, recovery: { sentAt, sends } };
    return this.updater.apply(seen.key, fields, stillOpen(seen));
  }

  /** A person's word. Saying the same again changes nothing, so that a call can be repeated. */
  async resolve(operation: Operation, ruling: Ruling, who: string, actor?: Actor): Promise<void> {
    const { tenant, operationId, doubtedAt, finishedAt, recovery, status, host, outcome, lostWrites } =
      operation;
    const refuse = (why: string): WritError =>
      new WritError('not_resolvable', `Operation ${operationId} ${why}.`);
    const { effect, reason } = ruling;
    const earlier = recovery?.resolution;
    const isRepeat =
      !lostWrites && earlier?.by === 'person' && earlier.effect === effect && earlier.reason === reason;
    if (isRepeat && (!ruling.result || isDeepStrictEqual(outcome?.result, ruling.result))) return;
    const how = { by: 'person', who, token: actor?.tokenId, reason } as const;
    const { effect: was, effectBasis } = observe(operation);
    const also: MoveOptions['also'] = (db) =>
      appendAudit(db, tenant, {
        event: 'operation.resolved',
        actor,
        operationId,
        details: { who, effect, reason, was },
      });
    const ruled = outcomeOfRuling(ruling, who);
    // The action's own result is kept where it has one, such as a command's output.
    const stated = { ...ruled, result: ruled.result ?? outcome?.result };
    if (finishedAt) {
      if (effectBasis !== 'reported')
        throw refuse(
          `is ${status}, and its effect is ${effectBasis}. Only an unknown or a reported effect can be resolved. Read it with \`writ get\``,
        );
      if (await correct(this.updater, operation, stated, how, also)) return;
      throw refuse('changed just now. Read it, and try again');
    }
    if (!doubtedAt || !recovery) {
      throw refuse(
        status === 'unknown'
          ? `may still be running on host ${host}. Bring the host back, or \`writ host forget\` it`
          : 'is still running. Wait for its end, or cancel it',
      );
    }
    if (recovery.closedAt && (await this.close(operation, stated, recovery, how, { also }))) return;
    throw refuse(
      'is being sent again, or was resolved just now. Read it, and try again if it is still unknown',
    );
  }
}
