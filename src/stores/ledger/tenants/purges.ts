import type { AuditFact, ChainEnd } from '../../../shared/audit.js';
import { type Envelope, payloadOf } from '../../../shared/dsse.js';
import { WritError } from '../../../shared/errors.js';
import { sha256 } from '../../../shared/fingerprint.js';
import type { Actor } from '../../../shared/record.js';
import {
  environmentTimerId,
  reconciliationId,
  sagaId,
  type WorkflowRun,
} from '../../../shared/temporal-names.js';
import type { PurgeList } from '../../../shared/tenant-data.js';
import { addCheckpoint, appendAudit } from '../../audit/audit-log.js';
import { batchesOf } from '../database/batches.js';
import { underLock } from '../database/locks.js';
import { type Database, now, type Tables } from '../database/tables.js';
import { mayHaveEffect } from '../operations/effect-ids.js';
import type { Operation } from '../operations/operation.js';

/**
 * The tables that a purge clears by operation key. Every other table is in `tablesByTenant` or `keptTables`,
 * and a test checks that none is forgotten.
 */
export const tablesByOperation = [
  'requests',
  'operationTargets',
  'phases',
  'outputChunks',
  'egressEvents',
  'mintedSecrets',
  'receipts',
  'tunnels',
  'routeTrials',
  'writes',
] as const;
export const tablesByTenant = [
  'operations',
  'operationIds',
  'effectIds',
  'apiCalls',
  'submissions',
  'revocations',
  'approvals',
  'environments',
  'templates',
  'volumes',
  'artifacts',
  'discardedBlobs',
  'secrets',
  'directWorkflows',
  'auditEntries',
  'auditCheckpoints',
  'tokens',
  'consoleSessions',
  'profiles',
  'toolPins',
] as const;
export const keptTables = [
  'settings',
  'locks',
  'ticketKeys',
  'hosts',
  'hostChores',
  'tunnelChunks',
  'auditHeads',
  'tombstones',
  'purges',
] as const;

const tombstoneOf = (tenant: string, operationId: string): string =>
  sha256(JSON.stringify([tenant, operationId]));

async function assertNotPurging(db: Database, tenant: string): Promise<void> {
  const purge = db
    .selectFrom('purges')
    .select('tenant')
    .where('tenant', '=', tenant)
    .where('list', 'is', null);
  if (await purge.executeTakeFirst())
    throw new WritError(
      'tenant_busy',
      `Tenant ${tenant} is being purged. Let \`writ purge\` finish, or run it again.`,
    );
}

/** Whether a purged operation had this `operationId` or business key. */
export async function isPurged(db: Database, tenant: string, id: string): Promise<boolean> {
  const tombstone = db.selectFrom('tombstones').select('id').where('id', '=', tombstoneOf(tenant, id));
  return (await tombstone.executeTakeFirst()) !== undefined;
}

/**
 * Throws if the tenant is being purged, or if a purged operation had this `operationId` or business key. A
 * purge leaves a hash of each (a tombstone), so that the operation never runs again.
 */
export async function assertNotPurged(
  db: Database,
  {
    tenant,
    operationId,
    parentKey,
    compensates,
  }: Pick<Operation, 'tenant' | 'operationId' | 'parentKey' | 'compensates'>,
  keyId?: string,
): Promise<void> {
  // A purge cancels a saga and waits for its end, so the undos of its steps must still be admitted.
  const isUndoOfStep = parentKey !== undefined && compensates !== undefined;
  if (!isUndoOfStep) await assertNotPurging(db, tenant);
  if (keyId && (await isPurged(db, tenant, keyId)))
    throw new WritError(
      'operation_conflict',
      "This call's key stands for an operation that was purged, and never runs again. Check the target.",
    );
  if (await isPurged(db, tenant, operationId))
    throw new WritError(
      'operation_conflict',
      `operationId ${operationId} stands for an operation that was purged, and never runs again. Use a new operationId.`,
    );
}

export interface PurgeSigner {
  list(
    facts: Pick<PurgeList, 'tenant' | 'startedAt' | 'finishedAt' | 'rows' | 'files' | 'workflowHistories'>,
  ): Envelope;
  checkpoint(end: ChainEnd): Envelope;
}

/** The ledger's part in removing a tenant. From `begin` to `finish`, the tenant takes no new work. */
export class Purges {
  constructor(private readonly db: Database) {}

  /** Throws `tenant_busy` while the tenant is being purged. */
  assertOpen(tenant: string): Promise<void> {
    return assertNotPurging(this.db, tenant);
  }

  /** Takes admission's lock, so that every operation is either seen by the purge or refused. */
  begin(tenant: string): Promise<void> {
    const fresh = { startedAt: now(), histories: 0, list: null };
    return underLock(this.db, 'queue', async (db) => {
      await db
        .insertInto('purges')
        .values({ tenant, ...fresh })
        .onConflict((conflict) =>
          conflict.column('tenant').doUpdateSet(fresh).where('purges.list', 'is not', null),
        )
        .execute();
    });
  }

  /** The signed list of what the tenant's last purge removed. Undefined while a purge is under way. */
  async lastList(tenant: string): Promise<Envelope | undefined> {
    const row = await this.db
      .selectFrom('purges')
      .select('list')
      .where('tenant', '=', tenant)
      .executeTakeFirst();
    return row?.list ? JSON.parse(row.list) : undefined;
  }

  async rememberWorkflow(tenant: string, { workflowId, runId }: WorkflowRun): Promise<void> {
    await this.db
      .insertInto('directWorkflows')
      .values({ tenant, workflowId, runId })
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }

  /** The ids of all workflows that may have run for the tenant. */
  async workflowIdsOf(tenant: string): Promise<string[]> {
    const operations = await this.db
      .selectFrom('operations')
      .select(['key', 'workflowId', 'workflowIdPrefix'])
      .where('tenant', '=', tenant)
      .execute();
    const direct = await this.db
      .selectFrom('directWorkflows')
      .select('workflowId')
      .where('tenant', '=', tenant)
      .execute();
    return [
      ...direct.map(({ workflowId }) => workflowId),
      ...operations.flatMap(({ key, workflowId, workflowIdPrefix }) => {
        const operation = { key, workflowIdPrefix: workflowIdPrefix ?? undefined };
        return [workflowId, reconciliationId(operation), sagaId(operation), environmentTimerId(operation)];
      }),
    ];
  }

  /**
   * The Temporal run ids of other tenants' workflows that share a workflow id with this tenant's, and that a
   * purge must keep. Callers choose their own workflow ids, so these can collide.
   */
  async runsOfOthers(tenant: string): Promise<string[]> {
    const all = this.db.selectFrom('directWorkflows');
    const own = all.select('workflowId').where('tenant', '=', tenant);
    const rows = await all
      .select('runId')
      .where('tenant', '!=', tenant)
      .where('workflowId', 'in', own)
      .execute();
    return rows.map(({ runId }) => runId);
  }

  /**
   * Records how many Temporal histories the purge found. Keeps the highest count, since a retry of an
   * interrupted purge finds fewer.
   */
  async countHistories(tenant: string, histories: number): Promise<void> {
    await this.db
      .updateTable('purges')
      .set({ histories })
      .where('tenant', '=', tenant)
      .where('histories', '<', histories)
      .execute();
  }

  async addHostCleanups(tenant: string, hosts: string[]): Promise<void> {
    for (const host of hosts)
      await this.db
        .insertInto('hostChores')
        .values({ host, tenant })
        .onConflict((conflict) => conflict.doNothing())
        .execute();
  }

  hostCleanups(which: Partial<Tables['hostChores']>): Promise<Tables['hostChores'][]> {
    return this.db
      .selectFrom('hostChores')
      .selectAll()
      .where((row) => row.and(which))
      .execute();
  }

  async finishHostCleanup(cleanup: Tables['hostChores']): Promise<void> {
    await this.db
      .deleteFrom('hostChores')
      .where((row) => row.and(cleanup))
      .execute();
  }

  /** Deletes the tenant's rows, and leaves a tombstone for each id and business key, and one signed audit entry. */
  finish(tenant: string, actor: Actor, signer: PurgeSigner): Promise<Envelope> {
    return underLock(this.db, 'contents', async (db) => {
      const purge = await db
        .selectFrom('purges')
        .selectAll()
        .where('tenant', '=', tenant)
        .executeTakeFirstOrThrow();
      if (purge.list) return JSON.parse(purge.list);
      const stored = await db
        .selectFrom('artifacts')
        .select('sha256')
        .distinct()
        .where('tenant', '=', tenant)
        .execute();
      await addTombstones(db, tenant);
      const { startedAt, histories: workflowHistories } = purge;
      const rows = await deleteRows(db, tenant);
      const files = stored.map(({ sha256 }) => sha256).sort();
      const list = signer.list({ tenant, startedAt, finishedAt: now(), rows, files, workflowHistories });
      await db
        .updateTable('purges')
        .set({ list: JSON.stringify(list) })
        .where('tenant', '=', tenant)
        .execute();
      const fact: AuditFact = {
        event: 'tenant.purged',
        actor,
        details: { listSha256: sha256(payloadOf(list)) },
      };
      const end = await appendAudit(db, tenant, fact);
      // Delete audit entries again, in case one was appended after `deleteRows`.
      for (const table of ['auditEntries', 'auditCheckpoints'] as const)
        await db
          .deleteFrom(table)
          .where('tenant', '=', tenant)
          .where('sequence', '<', end.sequence)
          .execute();
      await addCheckpoint(db, tenant, end.sequence, signer.checkpoint(end));
      return list;
    });
  }
}

async function addTombstones(db: Database, tenant: string): Promise<void> {
  const ran = db.selectFrom('operations').select(['operationId', 'fingerprint']).where('tenant', '=', tenant);
  const duplicates = db
    .selectFrom('operationIds')
    .select(['operationId', 'fingerprint'])
    .where('tenant', '=', tenant)
    .where('fingerprint', 'is not', null)
    .$narrowType<{ fingerprint: string }>();
  const keyed = db
    .selectFrom('operations')
    .select(['keyId as operationId', 'fingerprint'])
    .where('tenant', '=', tenant)
    .where('keyId', 'is not', null)
    .where(mayHaveEffect)
    .$narrowType<{ operationId: string }>();
  const taken = [
    ...(await ran.where('status', '!=', 'rejected').execute()),
    ...(await duplicates.execute()),
    ...(await keyed.execute()),
  ];
  for (const batch of batchesOf(taken)) {
    await db
      .insertInto('tombstones')
      .values(
        batch.map(({ operationId, fingerprint }) => ({ id: tombstoneOf(tenant, operationId), fingerprint })),
      )
      .onConflict((conflict) => conflict.doNothing())
      .execute();
  }
}

async function deleteRows(db: Database, tenant: string): Promise<PurgeList['rows']> {
  const rows: PurgeList['rows'] = {};
  const keys = db.selectFrom('operations').select('key').where('tenant', '=', tenant);
  for (const table of tablesByOperation)
    rows[table] = Number(
      (await db.deleteFrom(table).where('operationKey', 'in', keys).executeTakeFirst()).numDeletedRows,
    );
  for (const table of tablesByTenant) {
    const own =
      table === 'tokens'
        ? db.deleteFrom(table).where('tenant', '=', tenant).where('role', '!=', 'owner')
        : db.deleteFrom(table).where('tenant', '=', tenant);
    rows[table] = Number((await own.executeTakeFirst()).numDeletedRows);
  }
  return rows;
}
