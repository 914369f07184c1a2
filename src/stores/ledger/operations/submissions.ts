import { randomBytes } from 'node:crypto';
import type { Observation } from '../../../shared/observation.js';
import type { Changes, WaitOptions } from '../database/changes.js';
import { type Database, now } from '../database/tables.js';

/** Admission's answer to a request: the operation to wait for, or a rejection. */
export type Verdict = { operationKey: string } | { rejection: Observation };

export interface Submission {
  /** The tenant of the token that sent the request. */
  tenant: string;
  request?: unknown;
  traceparent?: string;
  verdict?: Verdict;
}

/** Carries a request from the gateway to admission, and the verdict back. */
export class Submissions {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  async add(tenant: string, request: unknown, traceparent?: string): Promise<string> {
    const id = randomBytes(12).toString('hex');
    await this.db
      .insertInto('submissions')
      .values({ id, tenant, request: JSON.stringify(request), traceparent, receivedAt: now() })
      .execute();
    return id;
  }

  async find(id: string): Promise<Submission | undefined> {
    const row = await this.db.selectFrom('submissions').selectAll().where('id', '=', id).executeTakeFirst();
    if (!row) return undefined;
    if (row.verdict) return { tenant: row.tenant, verdict: JSON.parse(row.verdict) };
    return {
      tenant: row.tenant,
      request: JSON.parse(row.request ?? 'null'),
      traceparent: row.traceparent ?? undefined,
    };
  }

  async recordVerdict(id: string, verdict: Verdict): Promise<void> {
    await this.db
      .updateTable('submissions')
      .set({ verdict: JSON.stringify(verdict), request: null })
      .where('id', '=', id)
      .where('verdict', 'is', null)
      .execute();
    this.changes.announce(id);
  }

  async awaitVerdict(id: string, wait: WaitOptions): Promise<Verdict | undefined> {
    const read = (): Promise<{ verdict: string | null }> =>
      this.db.selectFrom('submissions').select('verdict').where('id', '=', id).executeTakeFirstOrThrow();
    const { verdict } = await this.changes.until(id, read, (row) => row.verdict !== null, wait);
    return verdict ? JSON.parse(verdict) : undefined;
  }
}
