import { type Envelope, payloadOf } from '../../../shared/dsse.js';
import { sha256 } from '../../../shared/fingerprint.js';
import type { Json } from '../../../shared/json.js';
import type { CheckResult, Observation, Phase } from '../../../shared/observation.js';
import type { Outcome } from '../../../shared/outcome.js';
import type { Manifest } from '../../../shared/record.js';
import type { TicketClaims } from '../../../shared/ticket.js';
import { appendAudit } from '../../audit/audit-log.js';
import { now } from '../database/tables.js';
import { markUndone } from './compensation.js';
import type { BackgroundProcess, Operation, Saving } from './operation.js';
import { type Guard, inRound, isSet, type RowUpdater, unset } from './row-updater.js';
import { addWrite, type NewWrite, settleWrites } from './writes.js';

const noted =
  (note: Json): Guard =>
  (row) =>
    row('note', '=', JSON.stringify(note));

/**
 * The changes to an operation, each a compare-and-set that says whether it took effect.
 * This is the fence: any step may run twice, and only one run gets past `arm`.
 */
export class Transitions {
  constructor(private readonly updater: RowUpdater) {}

  /** A host that takes up a step is no longer away, so this also ends a passing `unknown`. */
  enter(key: string, phase: Phase): Promise<boolean> {
    const fields = { phase, status: 'running', progress: undefined } as const;
    return this.updater.apply(key, fields, [unset('observation')], { phase });
  }

  reportProgress(key: string, progress: string): Promise<boolean> {
    return this.updater.apply(key, { progress }, [unset('finishedAt')]);
  }

  /** Not final: the true outcome replaces it when the host returns. */
  markUnknown(key: string): Promise<boolean> {
    return this.updater.apply(key, { status: 'unknown', seat: undefined }, [
      isSet('armedAt'),
      unset('outcome'),
    ]);
  }

  /** Once armed, the record keeps the ticket that allowed the start, unless a resend may need another. */
  renewTicket(key: string, ticket: TicketClaims): Promise<boolean> {
    const mayYetSend: Guard = (row) => row.or([unset('armedAt', 'outcome')(row), isSet('doubtedAt')(row)]);
    return this.updater.apply(key, { ticket, ticketId: ticket.jti }, [mayYetSend]);
  }

  markPrepared(key: string, manifest: Manifest): Promise<boolean> {
    return this.updater.apply(key, { manifest }, [unset('manifest')]);
  }

  recordOrigin(key: string, origin: string): Promise<boolean> {
    return this.updater.apply(key, { origin }, [unset('manifest')]);
  }

  /** Opens the round after `seen`, which fences that round's owner. Fails once a round is armed. */
  claim(key: string, seen: number): Promise<boolean> {
    return this.updater.apply(key, { round: seen + 1 }, [inRound(seen), unset('armedAt', 'outcome')]);
  }

  recordBefore(
    key: string,
    round: number,
    read: Pick<Operation, 'preconditions' | 'baseline'>,
  ): Promise<boolean> {
    return this.updater.apply(key, read, [inRound(round), unset('outcome')]);
  }

  /**
   * The last commit before the irreversible step. It loses to a cancel and to a later claim.
   * A null note says that nothing irreversible is under way, and can be replaced once.
   */
  arm(
    key: string,
    round: number,
    note: Json,
    sending?: { by: Operation; write: NewWrite },
  ): Promise<boolean> {
    const open = unset('outcome', 'cancelRequestedAt');
    const isHarmless: Guard = (row) => row.or([unset('armedAt')(row), noted(null)(row)]);
    return this.updater.apply(key, { note, armedAt: now() }, [inRound(round), open, isHarmless], {
      also: sending && ((db) => addWrite(db, sending.by, sending.write)),
    });
  }

  /** Only after proof that the armed round had no effect, and can have none. `seen` is the note that it rests on. */
  disarm(key: string, round: number, seen?: Json): Promise<boolean> {
    const fields = { round: round + 1, note: undefined, armedAt: undefined };
    const unchanged = seen === undefined ? [] : [noted(seen)];
    return this.updater.apply(key, fields, [inRound(round), unset('outcome'), ...unchanged]);
  }

  /** Only after a recorded outcome with no effect. The operation is then as good as new, on its next route. */
  reroute(key: string, round: number, to: Pick<Operation, 'routing' | 'provider'>): Promise<boolean> {
    const spent = ['outcome', 'note', 'armedAt', 'manifest', 'origin', 'preconditions', 'baseline'];
    const fields = {
      ...Object.fromEntries(spent.map((field) => [field, undefined])),
      ...to,
      round: round + 1,
    };
    return this.updater.apply(key, fields, [
      inRound(round),
      isSet('outcome'),
      unset('cancelRequestedAt', 'doubtedAt', 'finishedAt'),
    ]);
  }

  noteRouting(key: string, routing: Operation['routing']): Promise<boolean> {
    return this.updater.apply(key, { routing }, [unset('finishedAt')]);
  }

  recordOutcome(key: string, round: number, outcome: Outcome): Promise<boolean> {
    return this.updater.apply(key, { outcome }, [inRound(round), unset('outcome')]);
  }

  markSaved(key: string, round: number, saving: Saving): Promise<boolean> {
    return this.updater.apply(key, { saving, savedAt: now() }, [
      inRound(round),
      isSet('outcome'),
      unset('savedAt'),
    ]);
  }

  recordEvidence(key: string, evidence: CheckResult[]): Promise<boolean> {
    return this.updater.apply(key, { evidence }, [isSet('outcome'), unset('evidence', 'finishedAt')]);
  }

  /** The outcome, its receipt and its audit entry are one commit. */
  finish(
    operation: Operation,
    observation: Observation,
    receipt: Envelope,
    finishedAt: string,
  ): Promise<boolean> {
    const { key, round, tenant, operationId } = operation;
    const { status, effect, effectBasis, error } = observation;
    const fields = { observation, status, effect, phase: 'settle', finishedAt, seat: undefined } as const;
    return this.updater.apply(
      key,
      fields,
      [inRound(round), isSet('savedAt'), unset('doubtedAt', 'finishedAt')],
      {
        phase: 'settle',
        async also(db) {
          await db
            .insertInto('receipts')
            .values({ operationKey: key, envelope: JSON.stringify(receipt) })
            .execute();
          await settleWrites(db, key, effect, { andOpen: false });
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
      },
    );
  }

  /** False if it has one already. */
  addBackgroundProcess(key: string, resident: BackgroundProcess): Promise<boolean> {
    return this.updater.apply(key, { resident, residentSince: now() }, [unset('resident')]);
  }

  recordBackgroundEnd(key: string, resident: BackgroundProcess): Promise<boolean> {
    return this.updater.apply(key, { resident }, [isSet('residentSince')]);
  }

  releaseBackgroundProcess(key: string): Promise<boolean> {
    return this.updater.apply(key, { residentSince: undefined }, [isSet('residentSince')]);
  }

  recordRead(key: string, lastRead: Operation['lastRead']): Promise<boolean> {
    return this.updater.apply(key, { lastRead }, [isSet('resident')]);
  }

  markReleased(key: string): Promise<boolean> {
    const fields = { phase: 'release', releasedAt: now() } as const;
    return this.updater.apply(key, fields, [isSet('finishedAt'), unset('releasedAt')], { phase: 'release' });
  }
}
