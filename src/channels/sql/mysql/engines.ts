import { WritError } from '../../../shared/errors.js';
import type { Requester } from '../../../shared/threads/offload.js';
import { type SqlPayload, statementsOf } from '../action.js';
import { unusable } from './commit-table.js';
import type { Connection } from './connection.js';
import { namesIn } from './scan-statements.js';

/** The tables visible to the account whose engine has no transactions, such as MyISAM, Aria or MEMORY. */
const TABLES_WITHOUT_TRANSACTIONS = `SELECT LOWER(table_schema) AS db, LOWER(table_name) AS name,
    table_schema = DATABASE() AS isCurrent
  FROM information_schema.tables
  WHERE table_schema NOT IN ('information_schema', 'performance_schema', 'sys')
    AND engine NOT IN (SELECT engine FROM information_schema.engines WHERE transactions = 'YES')`;

interface TableRow {
  db: string;
  name: string;
  isCurrent: unknown;
}

/**
 * Whether a rollback undoes all that a write can do. A trigger or a view can lead to a table that no statement names,
 * so any table without transactions counts, except the server's own. Throws if the write depends on such a rollback.
 */
export async function checkEngines(
  { query }: Connection,
  payload: SqlPayload,
  commitTable: string | undefined,
  requester: Requester,
): Promise<boolean> {
  const statements = statementsOf(payload).map((statement) => statement.query);
  const mayNameSystem = statements.some((statement) => /\bmysql\b/i.test(statement));
  const tables = (await query<TableRow>(TABLES_WITHOUT_TRANSACTIONS)).filter(
    ({ db, isCurrent }) => db !== 'mysql' || mayNameSystem || Number(isCurrent),
  );
  if (tables.length === 0) return true;
  const isCommitTable = ({ db, name, isCurrent }: TableRow): boolean =>
    [`${db}.${name}`, Number(isCurrent) && name].includes(String(commitTable).toLowerCase());
  if (commitTable && tables.some(isCommitTable))
    throw unusable(commitTable, 'its engine has no transactions');
  for (const statement of payload.maxRows === undefined ? [] : statements) {
    const { all } = await namesIn(requester, statement);
    const named = tables.find(({ name }) => all.has(name));
    if (named)
      throw new WritError(
        'row_limit',
        `Nothing ran. The table ${named.name} has no transactions, so maxRows could not roll it back. Convert it to InnoDB, or drop maxRows.`,
      );
  }
  return false;
}
