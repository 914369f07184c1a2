import type { Actor } from '../../../shared/record.js';
import { appendAudit } from '../../audit/audit-log.js';
import type { Changes } from '../database/changes.js';
import { type Database, now } from '../database/tables.js';
import type { Operation } from '../operations/operation.js';
import { cancelRows } from '../operations/operations.js';
import { IN_DOUBT } from '../operations/states.js';

/** Checks throw after a ledger outage this long, because the ticket may have been revoked meanwhile. */
const MAX_OUTAGE_MS = 15_000;

const topicOf = (ticketId: string): string => `ticket ${ticketId}`;

export class Revocations {
  constructor(
    private readonly db: Database,
    private readonly changes: Changes,
  ) {}

  /**
   * Revokes the ticket, and cancels and returns the operations that run under it. An operation in doubt is
   * not cancelled, so that a fresh ticket can still allow its resend.
   */
  async add(tenant: string, ticketId: string, actor?: Actor): Promise<Operation[]> {
    const cancelled = await this.db.transaction().execute(async (db) => {
      const added = await db
        .insertInto('revocations')
        .values({ tenant, ticketId, revokedAt: now() })
        .onConflict((conflict) => conflict.doNothing())
        .returning('ticketId')
        .executeTakeFirst();
      const rows = await cancelRows(db, now(), (row) =>
        row.and([row.and({ tenant, ticketId }), row('state', 'not in', IN_DOUBT)]),
      );
      const operationId = rows[0]?.operationId;
      if (added)
        await appendAudit(db, tenant, { event: 'ticket.revoked', actor, operationId, details: { ticketId } });
      return rows;
    });
    for (const topic of [topicOf(ticketId), ...cancelled.map(({ key }) => key)]) this.changes.announce(topic);
    return cancelled;
  }

  /** Resolves to true once the ticket is revoked, or false if the signal aborts. Throws after a long outage. */
  watch(tenant: string, ticketId: string, signal: AbortSignal): Promise<boolean> {
    return this.changes.until(topicOf(ticketId), () => this.has(tenant, ticketId), Boolean, {
      signal,
      maxOutageMs: MAX_OUTAGE_MS,
    });
  }

  /**
   * Like `has`, but waits out a short outage, so that a workload's request survives a restart of the ledger.
   */
  hasAfterOutage(tenant: string, ticketId: string): Promise<boolean> {
    return this.changes.until(
      topicOf(ticketId),
      () => this.has(tenant, ticketId),
      () => true,
      { maxOutageMs: MAX_OUTAGE_MS },
    );
  }

  async has(tenant: string, ticketId: string): Promise<boolean> {
    const row = await this.db
      .selectFrom('revocations')
      .select('revokedAt')
      .where((revocation) => revocation.and({ tenant, ticketId }))
      .executeTakeFirst();
    return row !== undefined;
  }
}
