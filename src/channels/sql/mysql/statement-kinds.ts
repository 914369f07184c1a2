// Many MySQL statements commit the open transaction, and a read-only transaction does not stop all that write. So only
// statements that are known to stay inside a transaction may run in one.

import { openingOf } from '../../../request/sql/mysql-tokens.js';
import { WritError } from '../../../shared/errors.js';
import { type SqlPayload, statementsOf } from '../action.js';
import type { SqlContext } from '../driver.js';
import { readsAmong } from './scan-statements.js';

const WRITES =
  /^(insert|replace|update|delete|call|load (data|xml)|(create( or replace)?|drop) temporary table) /;
const TRANSACTION_CONTROL =
  /^(begin|start transaction|commit|rollback|savepoint|release|xa|lock|unlock|set( local| session)? (transaction|autocommit))\b/;

/** Whether the statements run in a transaction. Throws if they cannot run as the payload asks. */
export async function usesTransaction(
  payload: SqlPayload,
  { destination: { name, target } }: SqlContext,
): Promise<boolean> {
  const statements = statementsOf(payload).map(({ query }) => query);
  const commitTable =
    'commitTable' in target ? target.commitTable?.split('.').at(-1)?.toLowerCase() : undefined;
  const refuse = (statement: string, why: string, code: WritError['code'] = 'sql_error'): never => {
    const subject =
      statements.length > 1 ? `Statement ${statements.indexOf(statement) + 1}` : 'The statement';
    throw new WritError(code, `Nothing ran. ${subject} ${why}.`);
  };
  const isRead = await readsAmong({ owner: name }, statements);
  for (const [at, statement] of statements.entries()) {
    const opening = openingOf(statement);
    if (TRANSACTION_CONTROL.test(opening))
      refuse(
        statement,
        'is transaction control. Writ opens and ends the transaction; give several statements as a list',
      );
    if (/^load \w+ (\w+ )?local /.test(opening))
      refuse(statement, "is a LOAD DATA LOCAL, which would read the worker's files. Use INSERT with params");
    if (!payload.write && !isRead[at])
      refuse(statement, 'is not known to be a read. Set write: true if it should write');
    if (payload.write && commitTable && statement.toLowerCase().includes(commitTable))
      refuse(
        statement,
        "names the target's commitTable, which only Writ may change. Use another client for that table",
      );
  }

  const outsider = statements.find((statement, at) => !isRead[at] && !WRITES.test(openingOf(statement)));
  if (outsider === undefined) return payload.transaction !== false;
  const why = 'commits at once on MySQL, and cannot be rolled back';
  if (payload.maxRows !== undefined)
    refuse(outsider, `${why}, so maxRows cannot hold. Drop maxRows`, 'row_limit');
  if (statements.length > 1 || payload.transaction)
    refuse(outsider, `${why}. Send it alone, with transaction: false`);
  return false;
}
