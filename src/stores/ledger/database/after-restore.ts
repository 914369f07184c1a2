import { doubtAfter } from '../../../scheduling/host-failover.js';
import { appendAudit } from '../../audit/audit-log.js';
import { LIVE, type PersistentEnvironment } from '../environments/persistent-environment.js';
import type { Ledger } from '../ledger.js';
import { isDueToReroute, toColumns } from '../operations/operation.js';
import { type Database, now } from './tables.js';

export interface RestoreReport {
  /** The operationIds of those that were in flight, and are now unknown. */
  unknown: string[];
  environmentsLost: string[];
}

/** The world went on after a backup was made. This keeps the restored ledger from acting as though it had not. */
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
    const { outcome, doubtedAt, recovery, host, round, operationId } = operation;
    if (outcome && !doubtedAt && !isDueToReroute(operation)) continue;
    const doubt =
      recovery && doubtedAt
        ? { recovery: { ...recovery, isRestored: true } }
        : doubtAfter(operation, 'the ledger was restored from a backup that has no answer to it', {
            isRestored: true,
          });
    const fields = { ...doubt, round: round + 1, seat: host ? undefined : ('urgent' as const) };
    await db.updateTable('operations').set(toColumns(fields)).where('key', '=', key).execute();
    report.unknown.push(operationId);
  }
  for (const { key } of await db
    .selectFrom('environments')
    .select('key')
    .where('state', 'in', LIVE)
    .execute()) {
    const environment = await environments.get(key);
    if (hasSandbox(environment)) continue;
    await failover.loseEnvironment(environment);
    for (const owner of await operations.withResidents(key)) await failover.loseResident(owner);
    report.environmentsLost.push(environment.environmentId);
  }
  for (const tenant of await ledger.audit.tenants())
    await appendAudit(db, tenant, { event: 'tenant.restored', details: { backedUpAt } });
  return report;
}
