import pg from 'pg';
import type { Statement } from '../action.js';
import { firstWords } from '../action-statements.js';
import type { ServerError } from '../driver.js';

/**
 * The connection broke or the server is shutting down. After a COMMIT, these states leave its outcome
 * unknown.
 */
const UNCLEAR_STATES = /^(08|53|57|58|XX|25P03|40003)/;
/** A deadlock, or a lost race between transactions. */
const CONFLICT_STATES = /^(40001|40P01)/;
/** The server is busy or restarting, or has dropped the connection. */
const UNAVAILABLE_STATES = /^(08|53300|57P0[123]|25P03)/;
/** The statement cannot run in a transaction, or a procedure tried to end it. */
const IN_TRANSACTION_STATES = /^(25001|2D000)/;
/** A wrong name, bad syntax or a missing privilege, which the server finds before it starts on a statement. */
const REJECTED_STATES = /^(42|3D|3F|0A)/;
const READ_ONLY_TRANSACTION = '25006';
const QUERY_CANCELED = '57014';

export function serverErrorOf(error: unknown): ServerError | undefined {
  if (!(error instanceof pg.DatabaseError)) return undefined;
  // The protocol requires a state in every error, though pg's types call it optional.
  const sqlState = String(error.code);
  return {
    sqlState,
    message: error.message,
    details: [error.detail, error.hint].flatMap((line) => line || []),
    cause: causeOf(sqlState, error.message),
    provesRollback: !UNCLEAR_STATES.test(sqlState),
  };
}

/**
 * Most statements are a transaction of their own. Others, such as CREATE INDEX CONCURRENTLY, VACUUM and CALL, commit as
 * they go, so only a rejection proves anything. An error with a `where` came from code that was already running.
 */
export function hadNoEffect({ query }: Statement, error: unknown): boolean {
  if (!(error instanceof pg.DatabaseError)) return false;
  const sqlState = String(error.code);
  if (/^(select|insert|update|delete|merge|with)\b/.test(firstWords(query)))
    return !UNCLEAR_STATES.test(sqlState);
  return REJECTED_STATES.test(sqlState) && !error.where;
}

function causeOf(sqlState: string, message: string): ServerError['cause'] {
  if (CONFLICT_STATES.test(sqlState)) return 'conflict';
  if (UNAVAILABLE_STATES.test(sqlState)) return 'unavailable';
  if (sqlState === READ_ONLY_TRANSACTION) return 'read_only';
  if (IN_TRANSACTION_STATES.test(sqlState) && !/read-write/.test(message)) return 'in_transaction';
  // A timeout and an administrator's cancel share one SQLSTATE, and differ only in their message.
  return sqlState === QUERY_CANCELED && /timeout/.test(message) ? 'timeout' : 'other';
}
