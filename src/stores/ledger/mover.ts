import type { ExpressionBuilder, ExpressionWrapper, SqlBool } from 'kysely';
import type { Phase } from '../../shared/observation.js';
import type { Changes } from './changes.js';
import { type Operation, toColumns } from './operation.js';
import { type Database, now, type Tables } from './tables.js';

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

/** Changes an operation's row by compare-and-set, and wakes those who watch it. */
export class Mover {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /** False, with nothing changed, unless every guard holds. `phase` goes into the timeline. */
  async apply(key: string, fields: Partial<Operation>, guards: Guard[], phase?: Phase): Promise<boolean> {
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
