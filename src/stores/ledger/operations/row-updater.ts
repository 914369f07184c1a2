import type { ExpressionBuilder, ExpressionWrapper, SqlBool } from 'kysely';
import type { Phase } from '../../../shared/observation.js';
import type { Changes } from '../database/changes.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { type Operation, toColumns } from './operation.js';

type Column = keyof Tables['operations'];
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

export const inRound =
  (round: number): Guard =>
  (row) =>
    row('round', '=', round);

/** The operation was given to another host, or back to the queue, while a step of it ran here. */
export class Moved extends Error {
  override readonly name = 'Moved';

  constructor(key: string) {
    super(`Operation ${key} is no longer this host's`);
  }
}

/** One placement of an operation. */
export type PlacementEpoch = Pick<Operation, 'key' | 'host' | 'placedAt'>;

export const QUEUE_TOPIC = 'queue';

export interface MoveOptions {
  /** It goes into the timeline. */
  phase?: Phase;
  /** More to commit with the change. */
  also?(db: Database): Promise<unknown>;
}

/** Changes an operation's row by compare-and-set, and wakes those who watch it. */
export class RowUpdater {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
    private readonly epoch?: PlacementEpoch,
  ) {}

  /** False, with nothing changed, unless every guard holds. It throws `Moved` once its tenure is over. */
  async apply(
    key: string,
    fields: Partial<Operation>,
    guards: Guard[],
    { phase, also }: MoveOptions = {},
  ): Promise<boolean> {
    const epoch = this.epoch?.key === key ? [placedAs(this.epoch)] : [];
    const applied = await this.db.transaction().execute(async (db) => {
      const { numUpdatedRows } = await db
        .updateTable('operations')
        .set(toColumns(fields))
        .where('key', '=', key)
        .where((row) => row.and([...guards, ...epoch].map((guard) => guard(row))))
        .executeTakeFirst();
      if (numUpdatedRows === 0n) {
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
    if (applied && 'seat' in fields) this.changes.announce(QUEUE_TOPIC);
    return applied;
  }
}

export const placedAs =
  ({ host, placedAt }: PlacementEpoch): Guard =>
  (row) =>
    row.and([
      row('host', '=', host),
      placedAt ? row('placedAt', '=', placedAt) : row('placedAt', 'is', null),
    ]);
