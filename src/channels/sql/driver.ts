import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import type { Json } from '../../shared/json.js';
import type { TargetOf } from '../../shared/network/targets.js';
import type { RemoteContext } from '../channel.js';
import type { TargetDestination } from '../define-action.js';
import type { SqlPayload, Statement } from './action.js';

/** The kinds of target that have a driver. */
export type SqlTarget = TargetOf<'postgres' | 'mysql'>;
export type SqlContext = RemoteContext<TargetDestination<SqlTarget>>;

/** The target's URL, which may name a secret. */
export const addressOf = (target: SqlTarget): string =>
  target.kind === 'mysql' ? target.mysql : target.postgres;

/**
 * Everything specific to one kind of database. The channel decides when to begin, commit, cancel and query a
 * transaction's status, and turns rows into results.
 */
export interface SqlDriver {
  /** How messages name the server. */
  name: string;
  /** Whether the statements run in a transaction. Throws a WritError if they cannot run as the payload asks. */
  usesTransaction(payload: SqlPayload, context: SqlContext): Promise<boolean>;
  /** Logs in through the context's egress client. Losing the connection rejects every pending query. */
  withSession<T>(
    context: SqlContext,
    signal: AbortSignal,
    work: (session: SqlSession) => Promise<T>,
  ): Promise<T>;
  /** Undefined for an error that did not come from the server. */
  serverErrorOf(error: unknown): ServerError | undefined;
  /** For a statement outside a transaction: whether the server's error proves that it changed nothing. */
  hadNoEffect(statement: Statement, error: unknown): boolean;
}

/** One connection, which carries at most one transaction. */
export interface SqlSession {
  socket: Socket;
  /** The stream that rows arrive on: the socket, or its TLS wrapper. Pausing it makes the server wait. */
  rowStream: Pick<Duplex, 'pause' | 'resume' | 'destroy'>;
  /**
   * Begins a transaction. The server itself must enforce both read-only mode and the timeout. `isUndoable` is false
   * if the statements may change a table that a rollback does not restore.
   */
  begin(payload: SqlPayload, timeoutMs: number): Promise<{ isUndoable: boolean }>;
  /** Prepares to run one statement outside a transaction. */
  beginAutocommit(timeoutMs: number): Promise<void>;
  /** Runs one statement. Must refuse a text that holds a second statement, since that could be a COMMIT. */
  run(statement: Statement, signal: AbortSignal, onRow: RowHandler): Promise<StatementResult>;
  /**
   * For a read-only transaction: whether a statement wrote anyway. `undoable` means that a rollback undoes
   * all the writes, and `sequence` that a sequence may stay changed.
   */
  findWrites(): Promise<'none' | 'undoable' | 'sequence'>;
  /** For a payload with `maxRows`: the rows that the statements have inserted, updated and deleted. */
  countRows(): Promise<RowsTouched>;
  /** Returns what identifies this transaction, to store for `statusOf`. Undefined if the server cannot be asked. */
  markTransaction(signal: AbortSignal): Promise<TransactionMark | undefined>;
  /** Gives up a write transaction, and says whether that undoes all of it. Rejects if that is not known. */
  undo(): Promise<'whole' | 'partial'>;
  /** A last exchange before the commit, for a server that needs one. If it fails, the transaction cannot commit. */
  endStatements?(): Promise<void>;
  finish(command: 'COMMIT' | 'ROLLBACK'): Promise<void>;
  /** Asks the server to stop the statement that is running. */
  cancel(): Promise<void>;
  /** What became of another session's transaction. Must never guess. */
  statusOf(transaction: TransactionMark): Promise<TransactionStatus>;
}

/** `uncountable` says why there is no count. It follows "because". */
export type RowsTouched = number | { uncountable: string };

/** A value as the server's own text. */
export type Cell = string | null;

export type RowHandler = (cells: Cell[], columns: Column[]) => void;

export interface Column {
  name: string;
  kind: 'number' | 'json' | 'other';
  /**
   * Converts the server's text to JSON. A value that JSON cannot hold exactly, such as a bigint, stays text.
   */
  decode(text: string): Json;
}

export interface StatementResult {
  /** The kind of statement, such as SELECT. */
  command: string;
  /** Null if the server reports no count. */
  rowCount: number | null;
  /** The first AUTO_INCREMENT value that the statement generated. */
  insertId?: string;
  columns: Column[];
}

/** Identifies a transaction to the server. A driver may add fields of its own, which must survive JSON. */
export type TransactionMark = { id: string };

/** `unsettled` says why there is no verdict, such as "in progress". It follows "its transaction is". */
export type TransactionStatus = 'committed' | 'aborted' | { unsettled: string };

export interface ServerError {
  sqlState: string;
  message: string;
  /** Further lines, such as a hint. */
  details: string[];
  /**
   * A `conflict` with another transaction, or an `unavailable` server, is worth a retry. `in_transaction` is a statement
   * that cannot run in one.
   */
  cause: 'conflict' | 'unavailable' | 'read_only' | 'timeout' | 'in_transaction' | 'other';
  /** False for an error that, as the answer to a COMMIT, does not say whether the commit happened. */
  provesRollback: boolean;
}
