import type { ExpressionBuilder, ExpressionWrapper, SqlBool } from 'kysely';
import type { Json } from '../../shared/json.js';
import type { CheckResult, Observation, Phase } from '../../shared/observation.js';
import type { Outcome } from '../../shared/outcome.js';
import type { Manifest } from '../../shared/record.js';
import type { TicketClaims } from '../../shared/ticket.js';
import type { Changes } from './changes.js';
import { type Operation, type Saving, toColumns } from './operation.js';
import { type Database, now, type Tables } from './tables.js';

type Guard = (
  row: ExpressionBuilder<Tables, 'operations'>,
) => ExpressionWrapper<Tables, 'operations', SqlBool>;

const unset =
  (...columns: (keyof Tables['operations'])[]): Guard =>
  (row) =>
    row.and(columns.map((column) => row(column, 'is', null)));

const inRound =
  (round: number): Guard =>
  (row) =>
    row('round', '=', round);

const isSet =
  (column: keyof Tables['operations']): Guard =>
  (row) =>
    row(column, 'is not', null);

/**
 * Every change to an operation, each a compare-and-set that says whether it took effect.
 * This is the fence: any step may run twice, and only one run gets past `arm`.
 */
export class Transitions {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** A host that takes up a step is no longer away, so this also ends a passing `unknown`. */
  enter(key: string, phase: Phase): Promise<boolean> {
    const fields = { phase, status: 'running', progress: undefined } as const;
    return this.#apply(key, fields, [unset('finishedAt')], phase);
  }

  reportProgress(key: string, progress: string): Promise<boolean> {
    return this.#apply(key, { progress }, [unset('finishedAt')]);
  }

  /** Not final: the true outcome replaces it when the host returns. */
  markUnknown(key: string): Promise<boolean> {
    return this.#apply(key, { status: 'unknown' }, [isSet('armedAt'), unset('outcome')]);
  }

  /** Once armed, the record keeps the ticket that allowed the start. */
  renewTicket(key: string, ticket: TicketClaims): Promise<boolean> {
    return this.#apply(key, { ticket }, [unset('armedAt', 'outcome')]);
  }

  markPrepared(key: string, manifest: Manifest): Promise<boolean> {
    return this.#apply(key, { manifest }, [unset('manifest')]);
  }

  /** Opens the round after `seen`, which fences that round's owner. Fails once a round is armed. */
  claim(key: string, seen: number): Promise<boolean> {
    return this.#apply(key, { round: seen + 1 }, [inRound(seen), unset('armedAt', 'outcome')]);
  }

  recordPreconditions(key: string, round: number, preconditions: CheckResult[]): Promise<boolean> {
    return this.#apply(key, { preconditions }, [inRound(round), unset('outcome')]);
  }

  /** The last commit before the irreversible step. It loses to a cancel and to a later claim. */
  arm(key: string, round: number, note: Json): Promise<boolean> {
    const open = unset('armedAt', 'outcome', 'cancelRequestedAt');
    return this.#apply(key, { note, armedAt: now() }, [inRound(round), open]);
  }

  /** Only after proof that the armed round had no effect, and can have none. */
  disarm(key: string, round: number): Promise<boolean> {
    const fields = { round: round + 1, note: undefined, armedAt: undefined };
    return this.#apply(key, fields, [inRound(round), unset('outcome')]);
  }

  recordOutcome(key: string, round: number, outcome: Outcome): Promise<boolean> {
    return this.#apply(key, { outcome }, [inRound(round), unset('outcome')]);
  }

  markSaved(key: string, saving: Saving): Promise<boolean> {
    return this.#apply(key, { saving, savedAt: now() }, [isSet('outcome'), unset('savedAt')]);
  }

  recordEvidence(key: string, evidence: CheckResult[]): Promise<boolean> {
    return this.#apply(key, { evidence }, [isSet('outcome'), unset('evidence', 'finishedAt')]);
  }

  finish(key: string, observation: Observation): Promise<boolean> {
    const fields = { observation, status: observation.status, phase: 'settle', finishedAt: now() } as const;
    return this.#apply(key, fields, [isSet('savedAt'), unset('finishedAt')], 'settle');
  }

  markReleased(key: string): Promise<boolean> {
    const fields = { phase: 'release', releasedAt: now() } as const;
    return this.#apply(key, fields, [isSet('finishedAt'), unset('releasedAt')], 'release');
  }

  async #apply(key: string, fields: Partial<Operation>, guards: Guard[], phase?: Phase): Promise<boolean> {
    const applied = await this.db.transaction().execute(async (db) => {
      const { numUpdatedRows } = await db
        .updateTable('operations')
        .set(toColumns(fields))
        .where('key', '=', key)
        .where((row) => row.and(guards.map((guard) => guard(row))))
        .executeTakeFirst();
      if (numUpdatedRows > 0 && phase) {
        await db
          .insertInto('phases')
          .values({ operationKey: key, phase, at: now() })
          .onConflict((conflict) => conflict.doNothing())
          .execute();
      }
      return numUpdatedRows > 0;
    });
    if (applied) this.changes.announce(key);
    return applied;
  }
}
