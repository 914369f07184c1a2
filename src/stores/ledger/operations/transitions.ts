import { type Envelope, payloadOf } from '../../../shared/dsse.js';
import { sha256 } from '../../../shared/fingerprint.js';
import type { Json } from '../../../shared/json.js';
import type { CheckResult, Observation, Phase } from '../../../shared/observation.js';
import type { Outcome } from '../../../shared/outcome.js';
import type { Manifest } from '../../../shared/record.js';
import type { TicketClaims } from '../../../shared/ticket.js';
import { appendAudit } from '../../audit/audit-log.js';
import { saveReceipt } from '../../audit/receipts.js';
import { now } from '../database/tables.js';
import { markUndone } from './compensation.js';
import type { BackgroundProcess, Operation, OperationChanges, Saving } from './operation.js';
import { compareAndSet, hasRecoveryToken, inRound, isSet, type RowUpdater, unset } from './row-updater.js';
import { addWrite, type NewWrite, settleWrites } from './writes.js';

const entering = (phase: Phase): OperationChanges => ({ phase, status: 'running', progress: undefined });

/**
 * The updates that move an operation along. Each is a compare-and-set on an event of `TRANSITIONS`, and
 * returns whether it took effect. Temporal may run a step twice, and only one of the two gets past `start`.
 *
 * A round is one numbered attempt at the action. An update that names an earlier round is refused.
 */
export class Transitions {
  constructor(private readonly updater: RowUpdater) {}

  /** Records that a step has begun. That shows that the host is alive, so this also undoes `markUnknown`. */
  enter(key: string, phase: Phase): Promise<boolean> {
    return this.updater.apply(key, 'updateUnfinished', entering(phase), [unset('observation')], { phase });
  }

  reportProgress(key: string, progress: string): Promise<boolean> {
    return this.updater.apply(key, 'updateUnfinished', { progress });
  }

  /** Shows `unknown` while the host is away. The true outcome replaces this status when the host returns. */
  markUnknown(key: string): Promise<boolean> {
    return this.updater.apply(key, 'updateUnderWay', { status: 'unknown', slot: undefined });
  }

  /**
   * Replaces the ticket, but only before the action starts or while it is in doubt and may be resent. At any
   * other time the record keeps the ticket that allowed the start.
   */
  renewTicket(key: string, ticket: TicketClaims): Promise<boolean> {
    return this.updater.apply(key, 'renewTicket', { ticket, ticketId: ticket.jti });
  }

  markPrepared(key: string, manifest: Manifest): Promise<boolean> {
    return this.updater.apply(key, 'update', { manifest }, [unset('manifest')]);
  }

  /** Records the snapshot that the sandbox was created from. */
  recordOrigin(key: string, origin: string): Promise<boolean> {
    return this.updater.apply(key, 'update', { origin }, [unset('manifest')]);
  }

  /**
   * Begins round `seenRound + 1`, so that updates from an earlier attempt are refused. Fails if another
   * attempt got there first, or the action has started. The first claim also enters the step `execute`.
   */
  claim(key: string, seenRound: number): Promise<boolean> {
    const phase = seenRound === 0 ? 'execute' : undefined;
    const fields = { ...(phase && entering(phase)), round: seenRound + 1 };
    return this.updater.apply(key, 'claim', fields, [inRound(seenRound)], { phase });
  }

  /** Stores what was read before the action: the preconditions, and the first result of `recovery.lookup`. */
  recordReadsBeforeAction(
    key: string,
    round: number,
    read: Pick<Operation, 'preconditions' | 'baseline'>,
  ): Promise<boolean> {
    return this.updater.apply(key, 'updateUnanswered', read, [inRound(round)]);
  }

  /**
   * The last commit before the irreversible step. Fails after a cancel, or once a later round has begun.
   *
   * Pass a null token for work that is safe to repeat, such as SQL before its COMMIT. Then call this again,
   * with a real token, before the irreversible step.
   */
  start(
    key: string,
    round: number,
    recoveryToken: Json,
    sending?: { by: Operation; write: NewWrite },
  ): Promise<boolean> {
    return this.updater.apply(
      key,
      recoveryToken === null ? 'start' : 'send',
      { recoveryToken, startedAt: now() },
      [inRound(round), unset('cancelRequestedAt')],
      { also: sending && ((db) => addWrite(db, sending.by, sending.write)) },
    );
  }

  /**
   * Allows another attempt. Call only with proof that the round had no effect and can have none. If the proof
   * is about one recovery token, pass it as `seenToken`: the update then fails if the token has changed.
   */
  retry(key: string, round: number, seenToken?: Json): Promise<boolean> {
    const fields = { round: round + 1, recoveryToken: undefined, startedAt: undefined };
    const unchanged = seenToken === undefined ? [] : [hasRecoveryToken(seenToken)];
    return this.updater.apply(key, 'retry', fields, [inRound(round), ...unchanged]);
  }

  /** Starts the operation afresh on its next route. Call only after a recorded outcome with no effect. */
  reroute(key: string, round: number, to: Pick<Operation, 'routing' | 'provider'>): Promise<boolean> {
    const fields = {
      outcome: undefined,
      recoveryToken: undefined,
      startedAt: undefined,
      manifest: undefined,
      origin: undefined,
      preconditions: undefined,
      baseline: undefined,
      routing: to.routing,
      provider: to.provider,
      round: round + 1,
    };
    return this.updater.apply(key, 'reroute', fields, [inRound(round), unset('cancelRequestedAt')]);
  }

  recordRouting(key: string, routing: Operation['routing']): Promise<boolean> {
    return this.updater.apply(key, 'updateUnfinished', { routing });
  }

  recordOutcome(key: string, round: number, outcome: Outcome): Promise<boolean> {
    return this.updater.apply(key, 'answer', { outcome }, [inRound(round)]);
  }

  markSaved(key: string, round: number, saving: Saving): Promise<boolean> {
    return this.updater.apply(key, 'save', { saving, savedAt: now() }, [inRound(round)]);
  }

  recordEvidence(key: string, evidence: CheckResult[]): Promise<boolean> {
    return this.updater.apply(key, 'updateConcluding', { evidence }, [unset('evidence')]);
  }

  /**
   * Commits the final Observation, the receipt and the audit entry together. The operation must be saved, unless
   * it `hasNothingToSave`: then the same commit marks it as saved.
   */
  finish(
    operation: Operation,
    observation: Observation,
    receipt: Envelope,
    finishedAt: string,
    { hasNothingToSave = false } = {},
  ): Promise<boolean> {
    const { key, round, tenant, operationId } = operation;
    const { status, effect, effectBasis, error } = observation;
    const fields = { observation, status, effect, phase: 'settle', finishedAt, slot: undefined } as const;
    return this.updater.apply(key, 'finish', fields, [inRound(round)], {
      phase: 'settle',
      async first(db) {
        const saved = { saving: { skipped: [] }, savedAt: finishedAt };
        if (hasNothingToSave) await compareAndSet(db, key, 'save', saved, [inRound(round)]);
      },
      async also(db) {
        await saveReceipt(db, key, receipt);
        await settleWrites(db, key, effect, { includeProxyWrites: false });
        await markUndone(db, operation, observation);
        const details = {
          status,
          effect,
          effectBasis,
          error: error?.code,
          receiptSha256: sha256(payloadOf(receipt)),
        };
        await appendAudit(db, tenant, { event: 'operation.finished', operationId, details });
      },
    });
  }

  /** Returns false if the operation already has a background process. */
  addBackgroundProcess(key: string, backgroundProcess: BackgroundProcess): Promise<boolean> {
    return this.updater.apply(key, 'update', { backgroundProcess, supervisedSince: now() }, [
      unset('backgroundProcess'),
    ]);
  }

  recordBackgroundEnd(key: string, backgroundProcess: BackgroundProcess): Promise<boolean> {
    return this.updater.apply(key, 'update', { backgroundProcess }, [isSet('supervisedSince')]);
  }

  /** Records that the host has saved the background process's output and cleaned up. */
  releaseBackgroundProcess(key: string): Promise<boolean> {
    return this.updater.apply(key, 'update', { supervisedSince: undefined }, [isSet('supervisedSince')]);
  }

  /** Records which part of the background process's output was read last. */
  recordRead(key: string, lastRead: Operation['lastRead']): Promise<boolean> {
    return this.updater.apply(key, 'update', { lastRead }, [isSet('backgroundProcess')]);
  }

  markReleased(key: string): Promise<boolean> {
    const fields = { phase: 'release', releasedAt: now() } as const;
    return this.updater.apply(key, 'release', fields, [], { phase: 'release' });
  }
}
