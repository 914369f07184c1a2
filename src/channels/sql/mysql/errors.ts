import { openingOf } from '../../../request/sql/mysql-tokens.js';
import type { Statement } from '../action.js';
import type { ServerError } from '../driver.js';

/** By the server's error number, since MySQL reports most errors under the SQLSTATE HY000. */
const CAUSES: [ServerError['cause'], number[]][] = [
  // A deadlock, a lock wait that timed out, and a row that changed since the snapshot.
  ['conflict', [1213, 1614, 1205, 1020]],
  // Too many connections, a shutdown, and a connection that was killed or idle for too long.
  ['unavailable', [1040, 1203, 1053, 1927, 4031]],
  ['read_only', [1792]],
  ['timeout', [1969, 3024]],
  // The statement would have ended the XA transaction.
  ['in_transaction', [1399, 1400]],
];
/** A deadlock, and the errors by which XA reports a rollback. */
const ROLLBACKS = [1213, 1402, 1613, 1614];
/** The statement or its connection was killed, perhaps after the work was done. */
const INTERRUPTIONS = [1053, 1317, 1927, 1969, 3024];

interface MysqlError extends Error {
  errno: number;
  sqlState: string;
  sqlMessage: string;
  /** Set by the driver if the server refused to prepare the statement. */
  isBeforeExecution?: true;
}

const isFromServer = (error: unknown): error is MysqlError => error instanceof Error && 'sqlMessage' in error;

export const hasNumber = (error: unknown, ...numbers: number[]): boolean =>
  isFromServer(error) && numbers.includes(error.errno);

export function serverErrorOf(error: unknown): ServerError | undefined {
  if (!isFromServer(error)) return undefined;
  const { errno, sqlState, sqlMessage } = error;
  return {
    // An error before the login has no state.
    sqlState: sqlState || 'HY000',
    message: sqlMessage,
    details: [`error ${errno}`],
    cause: CAUSES.find(([, numbers]) => numbers.includes(errno))?.[0] ?? 'other',
    provesRollback: ROLLBACKS.includes(errno),
  };
}

/** A statement that changes one object does all or nothing. `DROP TABLE a, missing` can fail and still drop `a`. */
export function hadNoEffect({ query }: Statement, error: unknown): boolean {
  if (isFromServer(error) && error.isBeforeExecution) return true;
  if (hasNumber(error, ...INTERRUPTIONS)) return false;
  const opening = openingOf(query);
  if (/^(create (?!or |user |role |<)|alter table |rename table |truncate )/.test(opening)) return true;
  return /^drop (?!database|schema|<)/.test(opening) && !query.includes(',');
}
