import type { SelectQueryBuilder } from 'kysely';
import { sha256 } from '../../../shared/fingerprint.js';
import type { Json, JsonObject } from '../../../shared/json.js';
import type { Observation } from '../../../shared/observation.js';
import { shorten } from '../../../shared/text.js';
import { appendAudit } from '../../audit/audit-log.js';
import { type Database, now, type Tables } from '../database/tables.js';
import type { Offsets } from './live-output.js';
import { type BackgroundProcess, fromRow, type Operation, toColumns } from './operation.js';
import { addInheritedWrites, selectWritesSince, type Write } from './writes.js';

/** Leaves room for the rest of a carried process's `operationId`. */
const STARTER_ID_CHARACTERS = 180;

/** A background process, as a memory image describes it. */
export interface SavedProcess extends BackgroundProcess {
  startedBy: string;
  /** The operation that had the process when the image was saved. */
  from: { key: string; environmentKey: string };
  /** Set if the process has a network of its own, and not its environment's. */
  network?: Json;
  /** How far its output had been read. */
  readTo?: Offsets;
  /** The writes that it had under way or in doubt. A copy gets no answer to them, and may retry them. */
  writes: Write[];
}

/**
 * The background processes that were restored from memory images. Each copy of a process is an operation of its own,
 * which holds the ticket of the resume or fork. That operation is created already released, since it has no step to
 * run. All copies keep the process's name.
 */
export class CarriedProcesses {
  constructor(private readonly db: Database) {}

  /** Adds the operation for a process that `opener`, a resume or a fork, has restored. Returns its key. Safe to repeat. */
  async add(opener: Operation, saved: SavedProcess, route: JsonObject): Promise<string> {
    const { name, takesInput, isTerminal, report, startedBy, readTo } = saved;
    const { tenant, runId, actionType, identity, ticket, ticketId, workflowId, workflowIdPrefix } = opener;
    const key = sha256(`${opener.key} ${name}`).slice(0, 24);
    const operationId = `${shorten(startedBy, STARTER_ID_CHARACTERS)}@${key.slice(0, 8)}`;
    const summary = `The process of ${startedBy} was restored by ${opener.operationId}`;
    const ending = { effect: 'applied', summary } as const;
    const observation: Observation = {
      ...{ operationId, runId, status: 'completed', effectBasis: 'observed', ...ending },
      ...{ evidence: [], artifacts: [], blocked: [] },
    };
    const at = now();
    const { host, placedAt, provider, environmentKey, manifest, fingerprint } = opener;
    const row = toColumns({
      ...{ key, tenant, operationId, runId, actionType, fingerprint, identity, ticket, ticketId },
      ...{ workflowId, workflowIdPrefix, host, placedAt, provider, environmentKey, manifest },
      sandboxId: opener.key,
      backgroundProcess: { name, takesInput, isTerminal, report, startedBy },
      lastRead: readTo && { by: opener.key, from: readTo, to: readTo },
      ...{ state: 'released', status: 'completed', phase: 'release', round: 0, effect: 'applied' },
      outcome: { ...ending, basis: 'observed', ranToEnd: true },
      observation,
      ...{ createdAt: at, startedAt: at, savedAt: at, finishedAt: at, releasedAt: at, supervisedSince: at },
    }) as Tables['operations'];

    await this.db.transaction().execute(async (db) => {
      if (await db.selectFrom('operations').select('key').where('key', '=', key).executeTakeFirst()) return;
      await db.insertInto('operations').values(row).execute();
      await db.insertInto('operationIds').values({ tenant, operationId, operationKey: key }).execute();
      await copyRequest(db, opener.key, key, route);
      await addInheritedWrites(db, { key, tenant, identity }, saved.writes);
      const details = { startedBy, restoredBy: opener.operationId, identity, ticket };
      await appendAudit(db, tenant, { event: 'operation.carried', operationId, details });
    });
    return key;
  }

  /** The operation that has, or last had, the owner's process in an environment. Undefined if none had it there. */
  async latestIn(owner: Operation, environmentKey = owner.environmentKey): Promise<Operation | undefined> {
    if (!owner.backgroundProcess || !environmentKey) return undefined;
    if (owner.backgroundProcess.report.running && owner.environmentKey === environmentKey) return owner;
    const row = await this.#copiesIn(environmentKey, owner.backgroundProcess.name)
      .selectAll()
      .orderBy('createdAt', 'desc')
      .executeTakeFirst();
    return row && fromRow(row);
  }

  /** Whether the process was cancelled, or its ticket revoked, while its environment was pausing or paused. */
  async wasCancelledInPause({ from }: SavedProcess, isImageOfPause: boolean): Promise<boolean> {
    const row = await this.db
      .selectFrom('operations')
      .selectAll()
      .where('key', '=', from.key)
      .executeTakeFirst();
    if (!row || !(isImageOfPause || fromRow(row).backgroundProcess?.report.stoppedFor === 'paused'))
      return false;
    const { tenant, operationId, ticketId } = row;
    const cancels = this.db
      .selectFrom('operationIds')
      .select('tenant')
      .where((id) => id.and({ tenant, operationId }))
      .where('cancelRequestedAt', 'is not', null);
    const revocations = this.db
      .selectFrom('revocations')
      .select('tenant')
      .where('tenant', '=', tenant)
      .where('ticketId', '=', ticketId);
    return (await cancels.union(revocations).executeTakeFirst()) !== undefined;
  }

  /** The first write to each target that the process has sent in its own environment since the image was saved. */
  async writesSince({ from, name, writes }: SavedProcess, savedAt: string): Promise<Write[]> {
    const copies = await this.#copiesIn(from.environmentKey, name).select('key').execute();
    const byTarget = new Map<string, Write>();
    for (const { key } of copies)
      for (const write of await selectWritesSince(this.db, key, savedAt))
        if (!byTarget.has(write.target) && !writes.some(({ id }) => id === write.id))
          // Without its key, the write cannot be settled by a retry: others may have followed it.
          byTarget.set(write.target, { ...write, idempotency: undefined });
    return [...byTarget.values()];
  }

  #copiesIn(environmentKey: string, name: string): SelectQueryBuilder<Tables, 'operations', object> {
    return this.db
      .selectFrom('operations')
      .where('environmentKey', '=', environmentKey)
      .where('backgroundProcess', 'like', `%"name":"${name}"%`);
  }
}

async function copyRequest(db: Database, from: string, to: string, route: JsonObject): Promise<void> {
  const { body } = await db
    .selectFrom('requests')
    .select('body')
    .where('operationKey', '=', from)
    .executeTakeFirstOrThrow();
  await db
    .insertInto('requests')
    .values({ operationKey: to, body, routes: JSON.stringify([route]) })
    .execute();
  const targets = await db
    .selectFrom('operationTargets')
    .select('target')
    .where('operationKey', '=', from)
    .execute();
  for (const { target } of targets)
    await db.insertInto('operationTargets').values({ operationKey: to, target }).execute();
}
