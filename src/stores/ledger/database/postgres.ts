import {
  Kysely,
  PostgresAdapter,
  PostgresDialect,
  type PostgresPool,
  type PostgresPoolClient,
  sql,
} from 'kysely';
import pg from 'pg';
import { logFailure } from '../../../shared/background-failure.js';
import { LedgerUnavailable } from './outage.js';
import { QueryDeadlines } from './postgres-deadline.js';
import type { Database, Tables } from './tables.js';

/** The SQLSTATE classes for a mistake in the query, as opposed to a failure of the server. */
const QUERY_ERROR = /^(22|23|42)/;
/** The lock's id is Kysely's own, so that a process of an older release waits for the same lock. */
const BEGIN_MIGRATION = 'BEGIN; SELECT pg_advisory_xact_lock(3853314791062309107)';
/**
 * Sets a timeout, because a machine that dies in a transaction would otherwise hold its locks until TCP gives
 * up.
 */
const BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'";

export const clientSettings = (connectionString: string): pg.ClientConfig => ({
  connectionString,
  application_name: 'writ',
  connectionTimeoutMillis: 10_000,
  keepAlive: true,
  keepAliveInitialDelayMillis: 5000,
});

function unavailable(cause: unknown): never {
  throw new LedgerUnavailable(cause, 'Check that it is up and that ledger.postgres describes it.');
}

/**
 * Replaces Kysely's migration lock with one that ends with its transaction. Kysely's lasts for the session,
 * which a pooler such as PgBouncer keeps open.
 */
class PoolerSafeAdapter extends PostgresAdapter {
  /** Opens the transaction that the migrator then continues. Its commit or rollback releases the lock. */
  override async acquireMigrationLock(db: Kysely<unknown>): Promise<void> {
    await sql.raw(BEGIN_MIGRATION).execute(db);
  }

  override async releaseMigrationLock(): Promise<void> {}
}

class PoolerSafeDialect extends PostgresDialect {
  override createAdapter(): PostgresAdapter {
    return new PoolerSafeAdapter();
  }
}

/**
 * Opens the PostgreSQL ledger. No setting or lock may outlast a transaction, because a pooler such as
 * PgBouncer passes the session on to its other clients.
 */
export function openPostgres(url: string, connections: number): Database {
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const pool = new pg.Pool({ ...clientSettings(url), types, max: connections });
  // Listen for errors only so that they do not crash the process. The pool drops a broken idle connection,
  // and a broken connection that is in use fails its next query.
  pool
    .on('error', logFailure('An idle connection to the ledger'))
    .on('connect', (client) => client.on('error', () => {}));
  const deadlines = new QueryDeadlines(clientSettings(url));
  const wrapped: PostgresPool = {
    connect: async () => wrap(await pool.connect().catch(unavailable), deadlines),
    end: () => pool.end(),
  };
  return new Kysely<Tables>({ dialect: new PoolerSafeDialect({ pool: wrapped }) });
}

function wrap(client: pg.PoolClient, deadlines: QueryDeadlines): PostgresPoolClient {
  // PostgreSQL refuses NUL in text. Data is stored as JSON, which escapes NUL, so only messages are altered.
  const storable = (value: unknown): unknown =>
    typeof value === 'string' ? value.replaceAll('\0', '\ufffd') : value;
  // Never reuse a connection after a server error: after a failover it may lead to a standby.
  let hasFailed = false;
  let isMigrating = false;
  const send = (text: string, values: unknown[]): Promise<pg.QueryResult> => {
    isMigrating ||= text === BEGIN_MIGRATION;
    return isMigrating ? client.query(text, values) : deadlines.query(client, text, values);
  };
  const query = (text: string, values: unknown[]): Promise<pg.QueryResult> =>
    send(text === 'begin' ? BEGIN : text, values.map(storable)).catch((error) => {
      if (error.code && QUERY_ERROR.test(error.code)) throw error;
      hasFailed = true;
      return unavailable(error);
    });
  return { query, release: () => client.release(hasFailed) } as unknown as PostgresPoolClient;
}
