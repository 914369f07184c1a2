import { randomUUID } from 'node:crypto';
import { sql } from 'kysely';
import type { Database } from './tables.js';

/** A process that has sent no heartbeat for this long is taken to be dead. */
export const SILENT_AFTER_MS = 15_000;
/** Not the migrations' lock, which is held for as long as a migration takes. */
const CREATION_LOCK = '3853314791062309108';

export interface Member {
  /** The ledger format that the process reads and writes: the name of its newest migration. */
  format: string;
  isHost: boolean;
  /** The hash of the workflow code that the process runs, if any. */
  workflows: string | null;
}

/**
 * The processes that use a PostgreSQL ledger. Every release must be able to read this table, whatever the
 * ledger's format, so no migration makes or changes it.
 */
export class Roster {
  readonly #id = randomUUID();

  constructor(private readonly db: Database) {}

  async create(): Promise<void> {
    await this.db.transaction().execute(async (db) => {
      await sql`select pg_advisory_xact_lock(${CREATION_LOCK})`.execute(db);
      await sql`create table if not exists writ_roster_v1 (
        id text primary key, format text not null, "isHost" boolean not null, workflows text, "seenAt" timestamptz not null
      )`.execute(db);
      await sql`delete from writ_roster_v1 where "seenAt" < now() - interval '1 day'`.execute(db);
    });
  }

  /** Records this process, and only then reads the others. So of two that start at once, one sees the other. */
  async heartbeat({ format, isHost, workflows }: Member): Promise<(Member & { isAlive: boolean })[]> {
    await sql`insert into writ_roster_v1 values (${this.#id}, ${format}, ${isHost}, ${workflows}, now())
      on conflict (id) do update set workflows = excluded.workflows, "seenAt" = now()`.execute(this.db);
    const { rows } = await sql<Member & { isAlive: boolean }>`
      select format, "isHost", workflows, "seenAt" > now() - ${SILENT_AFTER_MS} * interval '1 ms' as "isAlive"
      from writ_roster_v1 where id != ${this.#id}`.execute(this.db);
    return rows;
  }

  /** Removes the silent processes of older formats, so that no later start waits for them. */
  async forgetOlderThan(format: string): Promise<void> {
    await sql`delete from writ_roster_v1 where format < ${format} collate "C"
      and "seenAt" <= now() - ${SILENT_AFTER_MS} * interval '1 ms'`.execute(this.db);
  }

  /** The newest migration that has been applied. The ledger must have been migrated at least once. */
  async ledgerFormat(): Promise<string> {
    const { rows } = await sql<{
      name: string;
    }>`select max(name collate "C") as name from kysely_migration`.execute(this.db);
    return rows[0]?.name ?? '';
  }

  async leave(): Promise<void> {
    await sql`delete from writ_roster_v1 where id = ${this.#id}`.execute(this.db);
  }
}
