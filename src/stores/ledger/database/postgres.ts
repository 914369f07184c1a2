import { setTimeout as sleep } from 'node:timers/promises';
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
import type { Broadcast } from './changes.js';
import { LedgerUnavailable } from './outage.js';
import { QueryDeadlines, socketOf } from './postgres-deadline.js';
import type { Database, Tables } from './tables.js';

const CHANNEL = 'writ_changes';
const RECONNECT_MS = 1000;
/** How often the listening connection is pinged, and how long it has to answer. */
const PING_MS = 3000;
/** The SQLSTATE classes for a mistake in the query, as opposed to a failure of the server. */
const QUERY_ERROR = /^(22|23|42)/;
/** The lock's id is Kysely's own, so that a process of an older release waits for the same lock. */
const BEGIN_MIGRATION = 'BEGIN; SELECT pg_advisory_xact_lock(3853314791062309107)';
/**
 * Sets a timeout, because a machine that dies in a transaction would otherwise hold its locks until TCP gives
 * up.
 */
const BEGIN = "BEGIN; SET LOCAL idle_in_transaction_session_timeout = '10s'";
/**
 * Turns `synchronous_commit` off for this statement only, because a notification need not wait for the disk.
 */
const NOTIFY =
  "SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, topic) FROM unnest($2::text[]) AS topic";

const clientSettings = (connectionString: string): pg.ClientConfig => ({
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

/** Announces changes to other processes by LISTEN/NOTIFY. Polling catches any announcement that is missed. */
export class PostgresBroadcast implements Broadcast {
  readonly #unsent = new Set<string>();
  #client?: pg.Client;
  #isSending = false;
  #isClosed = false;

  constructor(private readonly url: string) {}

  async listen(onMessage: (topic: string) => void): Promise<void> {
    while (!this.#isClosed) {
      const client = new pg.Client({ ...clientSettings(this.url), query_timeout: PING_MS }).on(
        'error',
        () => {},
      );
      try {
        await client.connect();
        const ended = new Promise((resolve) => client.once('end', resolve));
        client.on('notification', ({ payload = '' }) => onMessage(payload));
        await client.query(`LISTEN ${CHANNEL}`);
        this.#client = client;
        void this.#ping(client);
        if (!this.#isClosed) await ended;
      } catch (error) {
        if (!this.#isClosed) logFailure("Listening for the ledger's changes")(error);
      }
      this.#client = undefined;
      await client.end().catch(() => {});
      await sleep(RECONNECT_MS, undefined, { ref: false });
    }
  }

  send(topic: string): void {
    this.#unsent.add(topic);
    if (!this.#isSending) void this.#flush();
  }

  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#client?.end();
  }

  /**
   * Pings the server, and destroys the connection if it does not answer. A connection that only listens would
   * never notice that it is dead.
   */
  async #ping(client: pg.Client): Promise<void> {
    try {
      for (;;) {
        await sleep(PING_MS, undefined, { ref: false });
        if (this.#client !== client) return;
        await client.query('SELECT 1');
      }
    } catch (error) {
      if (!this.#isClosed) logFailure("Listening for the ledger's changes")(error);
      socketOf(client).destroy();
    }
  }

  async #flush(): Promise<void> {
    this.#isSending = true;
    while (this.#unsent.size > 0) {
      const topics = [...this.#unsent];
      this.#unsent.clear();
      await this.#client?.query(NOTIFY, [CHANNEL, topics]).catch(logFailure('Announcing a change'));
    }
    this.#isSending = false;
  }
}
