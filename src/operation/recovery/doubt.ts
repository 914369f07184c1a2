import type { Json } from '../../shared/json.js';
import type { Outcome } from '../../shared/outcome.js';
import type { Recovery, Resolution } from '../../shared/recovery.js';
import { retryThroughOutage } from '../../stores/ledger/database/outage.js';
import { now, timeIn } from '../../stores/ledger/database/tables.js';
import type { Operation, OperationIn } from '../../stores/ledger/operations/operation.js';
import type { Step } from '../step.js';

/** The recovery fields to record when a send has ended with no clear answer, and its connection is closed. */
export function fieldsAfterSend({ retryAfterMs }: Outcome): Pick<Recovery, 'closedAt' | 'notBefore'> {
  return { closedAt: now(), notBefore: retryAfterMs ? timeIn(retryAfterMs) : undefined };
}

/** Records that an action's effect is in doubt, with the time and ticket of its send. */
export async function openDoubt(
  { ledger, operation: { key } }: Step,
  round: number,
  outcome: Outcome,
): Promise<void> {
  const { startedAt = now(), ticket, recovery } = await ledger.operations.get(key);
  const sends = [...(recovery?.sends ?? []), { at: startedAt, ticketId: ticket.jti }];
  await ledger.doubts.open({ key, round }, outcome, {
    sentAt: sends[0]?.at,
    sends,
    ...fieldsAfterSend(outcome),
  });
}

/** Thrown when someone else has changed the operation meanwhile, such as a person who resolved it. */
export class ConcurrentChange extends Error {}

/** An operation in doubt, during one `reconcile` step. Each method commits its change before it returns. */
export class Doubt {
  recovery: Recovery;
  /**
   * The round that this step last saw. A change is committed only if the operation is still in that round.
   */
  readonly seen: Pick<Operation, 'key' | 'round'>;

  constructor(
    readonly step: Step,
    /** The operation as it was when the step began. */
    readonly operation: OperationIn<'in_doubt' | 'in_doubt_saved'>,
  ) {
    this.recovery = operation.recovery;
    this.seen = { key: operation.key, round: operation.round };
  }

  record(changes: Partial<Recovery>): Promise<void> {
    return this.#commit(changes, (recovery) => this.step.ledger.doubts.recordRecovery(this.seen, recovery));
  }

  /** Records a resend as a new round. Call this just before sending. */
  async startResend(ticketId: string, recoveryToken: Json): Promise<void> {
    const changes = { closedAt: undefined, sends: [...this.recovery.sends, { at: now(), ticketId }] };
    await this.#commit(changes, (recovery) =>
      this.step.ledger.doubts.startResend(this.seen, recovery, recoveryToken),
    );
    this.seen.round++;
  }

  /** Resolves the doubt with this outcome. `by` says what resolved it. */
  async close(outcome: Outcome, by: Resolution['by']): Promise<void> {
    await this.step.fault('reconcile.before-record');
    await retryThroughOutage('Recording an outcome', () =>
      this.step.ledger.doubts.close(this.seen, outcome, this.recovery, { by }),
    );
  }

  async #commit(changes: Partial<Recovery>, write: (recovery: Recovery) => Promise<boolean>): Promise<void> {
    const recovery = { ...this.recovery, ...changes };
    if (!(await write(recovery))) throw new ConcurrentChange();
    this.recovery = recovery;
  }
}

/** Why a `reconcile` step left the operation in doubt. */
export interface Unresolved {
  why: string;
  /** Whether a later `reconcile` step could get further. */
  isWorthRetrying: boolean;
  /** When a later step can do more than this step could, in milliseconds since the epoch. */
  retryAt?: number;
  needsTicket?: boolean;
}
