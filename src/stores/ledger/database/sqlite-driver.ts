import { setTimeout as sleep } from 'node:timers/promises';
import type { CompiledQuery, DatabaseConnection, Driver, QueryResult } from 'kysely';
import Libsql from 'libsql';
import { LedgerUnavailable } from './outage.js';

/** How long a call waits for a lock that another process holds. */
export const LOCK_TIMEOUT_MS = 10_000;
const LONGEST_PAUSE_MS = 100;
const STATEMENTS_KEPT = 200;

const LOCKED = /^SQLITE_(BUSY|LOCKED|PROTOCOL)/;
const STORAGE_FAILED = /^SQLITE_(FULL|IOERR|CANTOPEN|READONLY|NOMEM|CORRUPT|NOTADB)/;

const hasSqliteCode = (error: unknown, pattern: RegExp): boolean =>
  pattern.test(String((error as { code?: unknown } | undefined)?.code));

/** Turns a failure of the database into `LedgerUnavailable`. A mistake in the query is returned unchanged. */
function translateError(error: unknown): unknown {
  if (hasSqliteCode(error, LOCKED))
    return new LedgerUnavailable(error, 'Close the other program that holds a lock on ledger.db.');
  if (hasSqliteCode(error, STORAGE_FAILED))
    return new LedgerUnavailable(error, 'Check that ledger.db can be written, and that its disk has room.');
  return error;
}

/** The process's one connection, which its callers use in turn. */
class SharedConnection {
  readonly #database: Libsql.Database;
  /** Cached, because preparing a query costs as much as running it. */
  readonly #statements = new Map<string, Libsql.Statement>();
  #lastTurn: Promise<void> = Promise.resolve();

  constructor(path: string) {
    this.#database = new Libsql(path);
    try {
      this.exec(`PRAGMA busy_timeout = ${LOCK_TIMEOUT_MS}; PRAGMA journal_mode = WAL`);
    } catch (error) {
      throw translateError(error);
    }
    // `secure_delete` overwrites deleted rows, so that what retention or a purge removes cannot be read from
    // the file.
    this.exec('PRAGMA synchronous = FULL; PRAGMA secure_delete = ON');
    // SQLite would block the main thread while it waits for a lock, so `acquire` does the waiting.
    this.exec('PRAGMA busy_timeout = 0');
  }

  /**
   * Waits for exclusive use of the connection, and runs `first`. The caller must call `release`. While
   * another process holds the lock, the connection is released between tries, so that reads go on.
   */
  async acquire<T>(first: () => T): Promise<{ value: T; release(): void }> {
    const deadline = Date.now() + LOCK_TIMEOUT_MS;
    for (let pauseMs = 1; ; pauseMs = Math.min(2 * pauseMs, LONGEST_PAUSE_MS)) {
      const release = await this.#takeTurn();
      try {
        // Roll back first, in case an earlier rollback failed and left its transaction open.
        this.rollBack();
        return { value: first(), release };
      } catch (error) {
        release();
        if (!hasSqliteCode(error, LOCKED) || Date.now() >= deadline) throw translateError(error);
      }
      await sleep(pauseMs);
    }
  }

  async #takeTurn(): Promise<() => void> {
    const previous = this.#lastTurn;
    let release = (): void => {};
    this.#lastTurn = new Promise((resolve) => {
      release = resolve;
    });
    await previous;
    return release;
  }

  get inTransaction(): boolean {
    return this.#database.inTransaction;
  }

  exec(sql: string): void {
    this.#database.exec(sql);
  }

  /**
   * Does nothing if no transaction is open. SQLite rolls back by itself after some errors, such as a full
   * disk.
   */
  rollBack(): void {
    if (this.inTransaction) this.exec('ROLLBACK');
  }

  run<Row>({ sql, parameters }: CompiledQuery): QueryResult<Row> {
    if (this.#statements.size > STATEMENTS_KEPT) this.#statements.clear();
    const statement = this.#statements.get(sql) ?? this.#database.prepare(sql);
    this.#statements.set(sql, statement);
    if (statement.reader) return { rows: statement.all(parameters) as Row[] };
    return { rows: [], numAffectedRows: BigInt(statement.run(parameters).changes) };
  }

  /**
   * Takes the write lock before the statement runs, so that the statement itself never finds the database
   * locked. libsql cannot reset a prepared write that did, and no later transaction could then commit.
   */
  runInOwnTransaction<Row>(query: CompiledQuery): QueryResult<Row> {
    this.exec('BEGIN IMMEDIATE');
    try {
      const result = this.run<Row>(query);
      this.exec('COMMIT');
      return result;
    } finally {
      this.rollBack();
    }
  }

  close(): void {
    this.#database.close();
  }
}

/** One caller's use of the shared connection: for a statement, or from the start of a transaction to its end. */
class Session implements DatabaseConnection {
  /** Set during a transaction. */
  #release?: () => void;

  constructor(private readonly shared: SharedConnection) {}

  async executeQuery<Row>(query: CompiledQuery): Promise<QueryResult<Row>> {
    const { shared } = this;
    if (this.#release) return this.#inTransaction(() => shared.run(query));
    // Raw SQL is only used for reads and pragmas.
    const isRead = ['SelectQueryNode', 'RawNode'].includes(query.query.kind);
    const { value, release } = await shared.acquire(() =>
      isRead ? shared.run<Row>(query) : shared.runInOwnTransaction<Row>(query),
    );
    release();
    return value;
  }

  streamQuery(): never {
    throw new Error('The ledger does not stream queries');
  }

  async begin(): Promise<void> {
    this.#release = (await this.shared.acquire(() => this.shared.exec('BEGIN IMMEDIATE'))).release;
  }

  commit(): void {
    this.#inTransaction(() => this.shared.exec('COMMIT'));
    this.#end();
  }

  rollBack(): void {
    try {
      this.shared.rollBack();
    } catch (error) {
      throw translateError(error);
    } finally {
      this.#end();
    }
  }

  #inTransaction<T>(work: () => T): T {
    // Fail if SQLite has rolled the transaction back. Its remaining statements would otherwise each commit
    // alone.
    if (!this.shared.inTransaction) throw new LedgerUnavailable('it rolled a transaction back', 'Try again.');
    try {
      return work();
    } catch (error) {
      throw translateError(error);
    }
  }

  #end(): void {
    this.#release?.();
    this.#release = undefined;
  }
}

/**
 * Replaces Kysely's SQLite driver, which blocks the main thread and every other query while it waits for a
 * lock.
 */
export class SqliteDriver implements Driver {
  readonly #shared: SharedConnection;

  constructor(path: string) {
    this.#shared = new SharedConnection(path);
  }

  async init(): Promise<void> {}

  async acquireConnection(): Promise<Session> {
    return new Session(this.#shared);
  }

  beginTransaction(session: Session): Promise<void> {
    return session.begin();
  }

  async commitTransaction(session: Session): Promise<void> {
    session.commit();
  }

  async rollbackTransaction(session: Session): Promise<void> {
    session.rollBack();
  }

  async releaseConnection(): Promise<void> {}

  async destroy(): Promise<void> {
    this.#shared.close();
  }
}
