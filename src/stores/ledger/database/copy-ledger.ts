import { sql } from 'kysely';
import { keptTables, tablesByOperation, tablesByTenant } from '../tenants/purges.js';
import type { Database } from './tables.js';

/** Kept small, because a row may hold a request of 16 MiB. */
const ROWS_PER_READ = 50;

/**
 * Copies an SQLite ledger into an empty ledger of the same format, all or nothing. Returns false if the
 * target is not empty.
 */
export function copyLedger(sqlite: Database, target: Database): Promise<boolean> {
  return target.transaction().execute(async (db) => {
    // Inserting the installation id also stops any other process from claiming the target meanwhile.
    const claimed = await db
      .insertInto('settings')
      .values(
        await sqlite
          .selectFrom('settings')
          .selectAll()
          .where('name', '=', 'installationId')
          .executeTakeFirstOrThrow(),
      )
      .onConflict((conflict) => conflict.doNothing())
      .returning('name')
      .executeTakeFirst();
    if (!claimed) return false;
    for (const table of [...tablesByOperation, ...tablesByTenant, ...keptTables]) {
      for (let after = 0; ; ) {
        const { rows } = await sql<{ sourceRowId: number }>`
          select rowid as "sourceRowId", * from ${sql.table(table)} where rowid > ${after} order by rowid limit ${ROWS_PER_READ}
        `.execute(sqlite);
        if (rows.length === 0) break;
        await db
          .insertInto(table)
          .values(rows.map(({ sourceRowId, ...row }) => row) as never)
          .onConflict((conflict) => conflict.doNothing())
          .execute();
        after = rows.at(-1)?.sourceRowId ?? after;
      }
    }
    return true;
  });
}
