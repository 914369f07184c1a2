import { setTimeout as sleep } from 'node:timers/promises';
import { Kysely, PostgresDialect, type PostgresPool, type PostgresPoolClient } from 'kysely';
import pg from 'pg';
import { messageOf, WritError } from '../../shared/errors.js';
import type { Broadcast } from './changes.js';
import type { Database, Tables } from './tables.js';

const CHANNEL = 'writ_changes';
const RECONNECT_MS = 1000;
/** SQLSTATE classes that speak of the query, and not of the server. */
const OWN_FAULT = /^(22|23|42)/;

const clientSettings = (connectionString: string): pg.ClientConfig => ({
  connectionString,
  application_name: 'writ',
  connectionTimeoutMillis: 10_000,
  keepAlive: true,
  keepAliveInitialDelayMillis: 5000,
  // A machine that dies in a transaction would otherwise hold its locks until TCP gives up.
  idle_in_transaction_session_timeout: 10_000,
});

function unavailable(cause: unknown): never {
  throw new WritError(
    'store_unavailable',
    `The ledger's database failed (${messageOf(cause)}). Check that it is up and that ledger.postgres describes it.`,
    { cause },
  );
}

export function openPostgres(url: string, connections: number): Database {
  const types = new pg.TypeOverrides();
  types.setTypeParser(pg.types.builtins.INT8, Number);
  const pool = new pg.Pool({ ...clientSettings(url), types, max: connections });
  // A broken connection fails its next query, and the pool drops it.
  pool.on('error', () => {}).on('connect', (client) => client.on('error', () => {}));
  const wrapped: PostgresPool = {
    connect: async () => wrap(await pool.connect().catch(unavailable)),
    end: () => pool.end(),
  };
  return new Kysely<Tables>({ dialect: new PostgresDialect({ pool: wrapped }) });
}

function wrap(client: pg.PoolClient): PostgresPoolClient {
  // PostgreSQL refuses NUL in text. Data is stored as JSON, which escapes it; a message may lose it.
  const storable = (value: unknown): unknown =>
    typeof value === 'string' ? value.replaceAll('\0', '\ufffd') : value;
  const query = (text: string, values: unknown[]): Promise<pg.QueryResult> =>
    client
      .query(text, values.map(storable))
      .catch((error) => (OWN_FAULT.test(error.code ?? '') ? Promise.reject(error) : unavailable(error)));
  return { query, release: () => client.release() } as unknown as PostgresPoolClient;
}

/** Tells other processes of changes at once. What it misses, they find by their next poll. */
export class PostgresBroadcast implements Broadcast {
  readonly #unsent = new Set<string>();
  #client?: pg.Client;
  #isSending = false;
  #isClosed = false;

  constructor(private readonly url: string) {}

  async listen(hear: (topic: string) => void): Promise<void> {
    while (!this.#isClosed) {
      const client = new pg.Client(clientSettings(this.url)).on('error', () => {});
      try {
        await client.connect();
        const ended = new Promise((resolve) => client.once('end', resolve));
        client.on('notification', ({ payload = '' }) => hear(payload));
        await client.query(`SET synchronous_commit = off; LISTEN ${CHANNEL}`);
        this.#client = client;
        if (!this.#isClosed) await ended;
      } catch {}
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

  async #flush(): Promise<void> {
    this.#isSending = true;
    while (this.#unsent.size > 0) {
      const topics = [...this.#unsent];
      this.#unsent.clear();
      await this.#client
        ?.query('SELECT pg_notify($1, topic) FROM unnest($2::text[]) AS topic', [CHANNEL, topics])
        .catch(() => {});
    }
    this.#isSending = false;
  }
}
