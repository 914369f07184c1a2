import { setTimeout as sleep } from 'node:timers/promises';
import pg from 'pg';
import { logFailure } from '../../../shared/background-failure.js';
import type { Broadcast } from './changes.js';
import { clientSettings } from './postgres.js';
import { socketOf } from './postgres-deadline.js';

const CHANNEL = 'writ_changes';
const RECONNECT_MS = 1000;
/** How often the listening connection is pinged, and how long it has to answer. */
const PING_MS = 3000;
/**
 * Turns `synchronous_commit` off for this statement only, because a notification need not wait for the disk.
 */
const NOTIFY =
  "SELECT set_config('synchronous_commit', 'off', true), pg_notify($1, topic) FROM unnest($2::text[]) AS topic";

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
