import { randomUUID } from 'node:crypto';
import type { Socket } from 'node:net';
import pg from 'pg';
import { logFailure } from '../../../shared/background-failure.js';

const CHECK_EVERY_MS = 3000;
/**
 * How many checks in a row must show no sign of the query. After only one, its answer may still be in
 * transit.
 */
const MAX_MISSES = 2;
const TOO_MANY_CONNECTIONS = '53300';
/**
 * Lists the running queries. Leaves out a backend that is waiting for its client, since that also means a
 * dead connection.
 */
const RUNNING =
  "SELECT query FROM pg_stat_activity WHERE usename = session_user AND state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'";

/**
 * Ends a query whose connection has gone silent, as after a failover behind a proxy that answers TCP
 * keepalives itself. No fixed timeout suits both that case and a long purge or lock wait. So the deadline is
 * extended while the server, asked on a new connection, says that it is running the query.
 */
export class QueryDeadlines {
  #asking?: Promise<string[]>;

  constructor(private readonly settings: pg.ClientConfig) {}

  async query(client: pg.PoolClient, text: string, values: unknown[]): Promise<pg.QueryResult> {
    // Tag the query with a unique comment, to find it in pg_stat_activity. A pooler hides the backend's pid.
    const tag = `/* ${randomUUID()} */`;
    const socket = socketOf(client);
    let bytesRead = socket.bytesRead;
    let misses = 0;
    let isOver = false;
    const check = async (): Promise<void> => {
      const isRunning = await this.#isRunning(tag);
      if (isOver) return;
      misses = isRunning || socket.bytesRead > bytesRead ? 0 : misses + 1;
      bytesRead = socket.bytesRead;
      if (misses < MAX_MISSES) timer.refresh();
      else socket.destroy(new Error('the connection went silent'));
    };
    const timer = setTimeout(check, CHECK_EVERY_MS);
    try {
      return await client.query(`${tag} ${text}`, values);
    } finally {
      isOver = true;
      clearTimeout(timer);
    }
  }

  async #isRunning(tag: string): Promise<boolean> {
    this.#asking ??= this.#runningQueries().finally(() => {
      this.#asking = undefined;
    });
    try {
      return (await this.#asking).some((query) => query.startsWith(tag));
    } catch (error) {
      logFailure('Asking the ledger about a slow query')(error);
      // A server that has no connection to spare is alive, so assume that the query is running.
      return error instanceof pg.DatabaseError && error.code === TOO_MANY_CONNECTIONS;
    }
  }

  async #runningQueries(): Promise<string[]> {
    const limits = { connectionTimeoutMillis: CHECK_EVERY_MS, query_timeout: CHECK_EVERY_MS };
    const client = new pg.Client({ ...this.settings, ...limits }).on('error', () => {});
    try {
      await client.connect();
      return (await client.query<{ query: string }>(RUNNING)).rows.map(({ query }) => query);
    } finally {
      void client.end();
    }
  }
}

export const socketOf = (client: pg.ClientBase): Socket => (client as pg.Client).connection.stream as Socket;
