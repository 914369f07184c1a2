import { type ExpressionBuilder, type ExpressionWrapper, type SqlBool, sql } from 'kysely';
import type { Json } from '../../../shared/json.js';
import type { Phase } from '../../../shared/observation.js';
import type { Changes } from '../database/changes.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { type Operation, type OperationChanges, toColumns } from './operation.js';
import { type OperationEvent, type State, TRANSITIONS, UNFINISHED } from './states.js';

type Column = keyof Tables['operations'];
/** An SQL condition on the operation's row, which must hold for an update to apply. */
export type Guard = (
  row: ExpressionBuilder<Tables, 'operations'>,
) => ExpressionWrapper<Tables, 'operations', SqlBool>;

export const unset =
  (...columns: Column[]): Guard =>
  (row) =>
    row.and(columns.map((column) => row(column, 'is', null)));

export const isSet =
  (column: Column): Guard =>
  (row) =>
    row(column, 'is not', null);

const stateIn =
  (states: readonly State[]): Guard =>
  (row) =>
    row('state', 'in', states);

/**
 * Written as NOT IN, so that the database does not use the index on `state`: nearly every row is finished.
 */
export const isFinished: Guard = (row) => row('state', 'not in', UNFINISHED);

export const hasRecoveryToken =
  (token: Json | undefined): Guard =>
  (row) =>
    token === undefined ? row('recoveryToken', 'is', null) : row('recoveryToken', '=', JSON.stringify(token));

export const inRound =
  (round: number): Guard =>
  (row) =>
    row('round', '=', round);

/** The operation was given to another host, or put back in the queue, while this host ran one of its steps. */
export class Moved extends Error {
  override readonly name = 'Moved';

  constructor(key: string) {
    super(`Operation ${key} is no longer this host's`);
  }
}

/**
 * Identifies one assignment of an operation to a host. Moving the operation changes `host` or `placedAt`, so
 * updates that still carry the old values are refused.
 */
export type PlacementEpoch = Pick<Operation, 'key' | 'host' | 'placedAt'>;

/** The `Changes` topic that wakes the scheduler. */
export const QUEUE_TOPIC = 'queue';

export interface UpdateOptions {
  /** The phase to add to the timeline. */
  phase?: Phase;
  /** A change to make before the event, in the same transaction. It stays even if the event is refused. */
  first?(db: Database): Promise<unknown>;
  /** Further changes to commit in the same transaction. */
  also?(db: Database): Promise<unknown>;
}

/** Applies an event to an operation's row by compare-and-set, and wakes those who watch the row. */
export class RowUpdater {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
    private readonly epoch?: PlacementEpoch,
  ) {}

  /**
   * Returns false, and changes nothing, unless the state allows the event and every guard holds. Throws
   * `Moved` if the updater was made for one host's assignment (`epoch`), and the operation has moved since.
   */
  async apply(
    key: string,
    event: OperationEvent,
    fields: OperationChanges,
    guards: Guard[] = [],
    { phase, first, also }: UpdateOptions = {},
  ): Promise<boolean> {
    const epoch = this.epoch?.key === key ? [placedAs(this.epoch)] : [];
    const applied = await this.db.transaction().execute(async (db) => {
      await first?.(db);
      if (!(await compareAndSet(db, key, event, fields, [...guards, ...epoch]))) {
        const own = db.selectFrom('operations').select('key').where('key', '=', key);
        if (epoch[0] && !(await own.where(epoch[0]).executeTakeFirst())) throw new Moved(key);
        return false;
      }
      if (phase) {
        await db
          .insertInto('phases')
          .values({ operationKey: key, phase, at: now() })
          .onConflict((conflict) => conflict.doNothing())
          .execute();
      }
      await also?.(db);
      return true;
    });
    if (applied) this.changes.announce(key);
    if (applied && 'slot' in fields) this.changes.announce(QUEUE_TOPIC);
    return applied;
  }
}

/** The single UPDATE behind every transition, for a caller that has its own transaction. */
export async function compareAndSet(
  db: Database,
  key: string,
  event: OperationEvent,
  fields: OperationChanges,
  guards: Guard[] = [],
): Promise<boolean> {
  const allowed = Object.entries(TRANSITIONS[event]) as [from: State, to: State][];
  const moves = allowed.filter(([from, to]) => from !== to);
  const cases = moves.map(([from, to]) => sql`when ${sql.lit(from)} then ${sql.lit(to)}`);
  const next = moves.length > 0 && {
    state: sql<State>`case state ${sql.join(cases, sql` `)} else state end`,
  };
  const isAllowed = stateIn(allowed.map(([from]) => from));
  const { numUpdatedRows } = await db
    .updateTable('operations')
    .set({ ...toColumns(fields), ...next })
    .where('key', '=', key)
    .where((row) => row.and([isAllowed, ...guards].map((guard) => guard(row))))
    .executeTakeFirst();
  return numUpdatedRows > 0n;
}

/** Holds while the operation still has this assignment to a host. */
export const placedAs =
  ({ host, placedAt }: PlacementEpoch): Guard =>
  (row) =>
    row.and([
      host ? row('host', '=', host) : row('host', 'is', null),
      placedAt ? row('placedAt', '=', placedAt) : row('placedAt', 'is', null),
    ]);
