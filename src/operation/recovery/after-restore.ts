import { loseBackgroundProcess, loseEnvironment } from '../../scheduling/host-failover.js';
import { appendAudit } from '../../stores/audit/audit-log.js';
import { type Database, now } from '../../stores/ledger/database/tables.js';
import { LIVE, type PersistentEnvironment } from '../../stores/ledger/environments/persistent-environment.js';
import type { Ledger } from '../../stores/ledger/ledger.js';
import { isDueToReroute } from '../../stores/ledger/operations/operation.js';
import { IN_DOUBT, isIn, UNANSWERED } from '../../stores/ledger/operations/states.js';

export interface RestoreReport {
  /** The operationIds of the operations that were in flight, and are now unknown. */
  unknown: string[];
  environmentsLost: string[];
  /**
   * The tenants that were purged after the backup, and whose data is back. Undefined if revocations and purges are
   * unknown, because the home had no readable ledger of the same installation.
   */
  purgedTenants?: string[];
}

/**
 * Makes a ledger that was restored from a backup safe to use. Work may have run after the backup was made, so tickets
 * and approvals are expired, and operations that were in flight are put in doubt.
 */
export async function fenceRestored(
  db: Database,
  ledger: Ledger,
  backedUpAt: string | undefined,
  hasSandbox: (environment: PersistentEnvironment) => boolean,
): Promise<RestoreReport> {
  const { operations, environments, failover } = ledger;
  const report: RestoreReport = { unknown: [], environmentsLost: [] };
  await ledger.settings.set('ticketsSince', String(Math.ceil(Date.now() / 1000)));
  await db
    .updateTable('approvals')
    .set({ expiresAt: now(), announceAt: null })
    .where('expiresAt', '>', now())
    .execute();
  for (const { key } of await operations.unreleased()) {
    const operation = await operations.get(key);
    const isInFlight = isIn(operation, [...UNANSWERED, ...IN_DOUBT]) || isDueToReroute(operation);
    if (!isInFlight) continue;
    await (operation.saga ? ledger.sagas.markRestored(operation) : failover.doubtRestored(operation));
    report.unknown.push(operation.operationId);
  }
  for (const { key } of await db
    .selectFrom('environments')
    .select('key')
    .where('state', 'in', LIVE)
    .execute()) {
    const environment = await environments.get(key);
    if (hasSandbox(environment)) continue;
    await loseEnvironment(ledger, environment);
    for (const owner of await operations.withBackgroundProcesses(key))
      await loseBackgroundProcess(ledger, owner);
    report.environmentsLost.push(environment.environmentId);
  }
  for (const tenant of await ledger.audit.tenants())
    await appendAudit(db, tenant, { event: 'tenant.restored', details: { backedUpAt } });
  return report;
}
