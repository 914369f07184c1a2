import { isDeepStrictEqual } from 'node:util';
import { WritError } from '../../../shared/errors.js';
import type { Json } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import { hasOutput, type Outcome } from '../../../shared/outcome.js';
import type { Actor } from '../../../shared/record.js';
import type { Recovery, Resolution } from '../../../shared/recovery.js';
import type { ResolutionRequest } from '../../../shared/resolution.js';
import { oneLine } from '../../../shared/text.js';
import { appendAudit } from '../../audit/audit-log.js';
import { now } from '../database/tables.js';
import { correct } from './corrections.js';
import type { Operation } from './operation.js';
import { inRound, type RowUpdater, type UpdateOptions, unset } from './row-updater.js';
import { FINISHED, IN_DOUBT, isIn } from './states.js';
import { observe } from './views.js';
import { settleWrites } from './writes.js';

/** The operation as the caller last read it. */
type Seen = Pick<Operation, 'key' | 'round'>;

const DOUBT_CLOSED = {
  doubtedAt: undefined,
  observation: undefined,
  status: 'running',
  progress: undefined,
} as const;

/**
 * The updates to an operation that is in doubt: its action may or may not have had its effect. Until the
 * doubt is closed, the outcome and the Observation are provisional. `startResend` and `close` each compare
 * and increment the attempt number (`round`), so only one of them succeeds when they race.
 */
export class Doubts {
  constructor(private readonly updater: RowUpdater) {}

  /**
   * Puts the operation in doubt, with a provisional outcome. A doubt may last for days, so this also frees
   * the operation's slot on its host.
   */
  open({ key, round }: Seen, outcome: Outcome, recovery: Recovery): Promise<boolean> {
    const fields = { outcome, recovery, doubtedAt: now(), slot: undefined };
    return this.updater.apply(key, 'loseAnswer', fields, [inRound(round)]);
  }

  /**
   * Puts an answered operation in doubt, because its action began a job at the target, such as a deployment,
   * and `recovery.cancel` has not confirmed that the job stopped.
   */
  openAfterAnswer({ key, round }: Seen, outcome: Outcome, recovery: Recovery): Promise<boolean> {
    const fields = { outcome, recovery, doubtedAt: now(), slot: undefined };
    return this.updater.apply(key, 'doubtOutcome', fields, [inRound(round)]);
  }

  recordRecovery({ key, round }: Seen, recovery: Recovery): Promise<boolean> {
    return this.updater.apply(key, 'updateDoubt', { recovery }, [inRound(round)]);
  }

  /** Stores a provisional Observation with the status `unknown`, so that waiting callers get an answer. */
  declareUnknown({ key, round }: Seen, recovery: Recovery, observation: Observation): Promise<boolean> {
    const fields = { recovery, observation, status: 'unknown', phase: 'reconcile' } as const;
    return this.updater.apply(key, 'updateDoubt', fields, [inRound(round)]);
  }

  /**
   * Undoes `declareUnknown`, so that callers wait again. Used when a fresh ticket has made a resend possible.
   */
  retractUnknown({ key, round }: Seen): Promise<boolean> {
    const fields = { observation: undefined, status: 'running' } as const;
    return this.updater.apply(key, 'updateDoubt', fields, [inRound(round)]);
  }

  /** The last commit before a resend. Fails after a cancel or a resolution. */
  startResend({ key, round }: Seen, recovery: Recovery, recoveryToken: Json): Promise<boolean> {
    const fields = { recovery, recoveryToken, round: round + 1 };
    return this.updater.apply(key, 'resend', fields, [inRound(round), unset('cancelRequestedAt')]);
  }

  /** Ends the doubt with a final outcome. `how` says who or what found that outcome. */
  close(
    seen: Seen,
    outcome: Outcome,
    recovery: Recovery,
    how: Omit<Resolution, 'at' | 'effect'>,
    options?: UpdateOptions,
  ): Promise<boolean> {
    const fields = {
      ...DOUBT_CLOSED,
      outcome,
      lostWrites: undefined,
      round: seen.round + 1,
      recovery: { ...recovery, resolution: { ...how, at: now(), effect: outcome.effect } },
      ...(hasOutput(outcome) && { savedAt: undefined }),
    };
    const event = hasOutput(outcome) ? 'resolveWithOutput' : 'resolve';
    return this.updater.apply(seen.key, event, fields, [inRound(seen.round)], {
      async also(db) {
        await settleWrites(db, seen.key, outcome.effect, { includeProxyWrites: true });
        await options?.also?.(db);
      },
    });
  }

  /** Lets the action run afresh. Call only with the target's own proof that the attempt had no effect. */
  startOver(seen: Seen, { sentAt, sends }: Recovery): Promise<boolean> {
    const fresh = { outcome: undefined, recoveryToken: undefined, startedAt: undefined, savedAt: undefined };
    const fields = { ...DOUBT_CLOSED, ...fresh, round: seen.round + 1, recovery: { sentAt, sends } };
    return this.updater.apply(seen.key, 'startOver', fields, [inRound(seen.round)]);
  }

  /** Applies a person's resolution. The same resolution again changes nothing, so a call can be retried. */
  async resolve(
    operation: Operation,
    resolution: ResolutionRequest,
    who: string,
    actor?: Actor,
  ): Promise<void> {
    const { tenant, operationId, recovery, status, host, outcome, lostWrites } = operation;
    const refuse = (why: string): WritError =>
      new WritError('not_resolvable', `Operation ${operationId} ${why}.`);
    const { effect, reason } = resolution;
    const earlier = recovery?.resolution;
    const isRepeat =
      !lostWrites && earlier?.by === 'person' && earlier.effect === effect && earlier.reason === reason;
    if (isRepeat && (!resolution.result || isDeepStrictEqual(outcome?.result, resolution.result))) return;
    const how = { by: 'person', who, token: actor?.tokenId, reason } as const;
    const { effect: was, effectBasis } = observe(operation);
    const also: UpdateOptions['also'] = (db) =>
      appendAudit(db, tenant, {
        event: 'operation.resolved',
        actor,
        operationId,
        details: { who, effect, reason, was },
      });
    const resolved = outcomeOfResolution(resolution, who);
    // The action's own result is kept where it has one, such as a command's output.
    const statedOutcome = { ...resolved, result: resolved.result ?? outcome?.result };
    if (isIn(operation, FINISHED)) {
      if (effectBasis !== 'reported')
        throw refuse(
          `is ${status}, and its effect is ${effectBasis}. Only an unknown or a reported effect can be resolved. Read it with \`writ get\``,
        );
      if (await correct(this.updater, operation, statedOutcome, how, also)) return;
      throw refuse('changed just now. Read it, and try again');
    }
    if (!isIn(operation, IN_DOUBT)) {
      throw refuse(
        status === 'unknown'
          ? `may still be running on host ${host}. Bring the host back, or \`writ host forget\` it`
          : 'is still running. Wait for its end, or cancel it',
      );
    }
    const isSendOver = operation.recovery.closedAt !== undefined;
    if (isSendOver && (await this.close(operation, statedOutcome, operation.recovery, how, { also }))) return;
    throw refuse(
      'is being sent again, or was resolved just now. Read it, and try again if it is still unknown',
    );
  }
}

/** An effect of `applied` goes on to the evidence checks, as it would if the action had reported it. */
function outcomeOfResolution({ effect, reason, result }: ResolutionRequest, who: string): Outcome {
  const summary = `Resolved as ${effect} by ${oneLine(who, 80)}`;
  if (effect === 'applied') return { effect, summary, ranToEnd: true, result };
  const next = effect === 'none' ? 'Send it again under a new operationId' : 'Finish or undo it';
  const message = `A person found its effect to be ${effect} (${oneLine(reason, 300)}). ${next}.`;
  return { effect, summary, ranToEnd: false, result, error: { code: 'resolved_by_hand', message } };
}
