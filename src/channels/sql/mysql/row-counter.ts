import { openingOf } from '../../../request/sql/mysql-tokens.js';
import type { Requester } from '../../../shared/threads/offload.js';
import type { RowsTouched, StatementResult } from '../driver.js';
import type { Connection } from './connection.js';
import { type Names, namesIn } from './scan-statements.js';

type Counters = Record<'write' | 'update' | 'delete', number>;

interface CascadingKey {
  name: string;
  parent: string;
  parentColumn: string;
  onDelete: string;
  onUpdate: string;
}

const CASCADING_KEYS = `SELECT r.constraint_name AS name, LOWER(r.referenced_table_name) AS parent,
    LOWER(k.referenced_column_name) AS parentColumn, r.delete_rule AS onDelete, r.update_rule AS onUpdate
  FROM information_schema.referential_constraints r
  JOIN information_schema.key_column_usage k USING (constraint_schema, constraint_name, table_name)`;

const cascades = (rule: string): boolean => rule !== 'RESTRICT' && rule !== 'NO ACTION';

/**
 * Counts the rows that a transaction touches, for `maxRows`. A statement's own count leaves out what its triggers and
 * functions do, so the session's handler counters are read around each statement too.
 */
export class RowCounter {
  #rows = 0;
  /** The statements that updated or deleted rows. */
  readonly #changers: { names: Names; isCall: boolean; hasUpdated: boolean; hasDeleted: boolean }[] = [];

  constructor(
    private readonly connection: Connection,
    private readonly requester: Requester,
  ) {}

  async around(query: string, run: () => Promise<StatementResult>): Promise<StatementResult> {
    const before = await this.#counters();
    const result = await run();
    const after = await this.#counters();
    const [written, updated, deleted] = [
      after.write - before.write,
      after.update - before.update,
      after.delete - before.delete,
    ];
    const opening = openingOf(query);
    const names = await namesIn(this.requester, query);
    const isUpsert = /^replace /.test(opening) || (/^insert /.test(opening) && names.hasOnDuplicateKey);
    // An upsert tries to insert each row before it changes that row, and the server counts both. An UPDATE reports
    // the rows that it matched, and the counters only those that it changed.
    const matched = /^(update|with) /.test(opening) ? (result.rowCount ?? 0) : 0;
    this.#rows += isUpsert
      ? Math.max(written, updated + deleted)
      : written + deleted + Math.max(updated, matched);
    // REPLACE may delete a row by updating it.
    const hasDeleted = deleted > 0 || (updated > 0 && /^replace /.test(opening));
    if (updated > 0 || hasDeleted)
      this.#changers.push({ names, isCall: /^call /.test(opening), hasUpdated: updated > 0, hasDeleted });
    return result;
  }

  /** InnoDB counts no row that a foreign key changes, so a statement that may have cascaded cannot be counted. */
  async total(): Promise<RowsTouched> {
    if (this.#changers.length === 0) return this.#rows;
    const keys = await this.connection.query<CascadingKey>(CASCADING_KEYS);
    for (const { names, isCall, hasUpdated, hasDeleted } of this.#changers) {
      // A procedure may have changed any table and column.
      const mayBeNamed = (name: string, among: Set<string>): boolean => isCall || among.has(name);
      const key = keys.find(
        ({ parent, parentColumn, onDelete, onUpdate }) =>
          mayBeNamed(parent, names.all) &&
          ((hasDeleted && cascades(onDelete)) ||
            (hasUpdated && cascades(onUpdate) && mayBeNamed(parentColumn, names.assigned))),
      );
      if (key)
        return {
          uncountable: `the foreign key ${key.name} may have cascaded, and MySQL does not count such rows`,
        };
    }
    return this.#rows;
  }

  async #counters(): Promise<Counters> {
    const rows = await this.connection.query<{ Variable_name: string; Value: string }>(
      "SHOW SESSION STATUS WHERE variable_name IN ('Handler_write', 'Handler_update', 'Handler_delete')",
    );
    const read = (counter: keyof Counters): number => {
      const row = rows.find(({ Variable_name }) => Variable_name === `Handler_${counter}`);
      if (!row) throw new Error(`The server has no Handler_${counter} counter, which maxRows needs`);
      return Number(row.Value);
    };
    return { write: read('write'), update: read('update'), delete: read('delete') };
  }
}
