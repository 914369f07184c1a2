import { randomUUID } from 'node:crypto';
import { urisIn } from '../shared/artifact.js';
import { hasCode } from '../shared/errors.js';
import type { HostState } from '../shared/placement.js';
import {
  environmentTimerId,
  type OperationReference,
  reconciliationId,
  type SweepOrder,
  type SweepReport,
} from '../shared/temporal-names.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import { isHandedOver, type Operation } from '../stores/ledger/operation.js';
import type { Retention } from '../stores/ledger/retention.js';
import { now, timeIn } from '../stores/ledger/tables.js';
import type { Dependencies } from './dependencies.js';
import { ANNEX } from './sandboxes/provider.js';

const DAY_MS = 86_400_000;
const REMOVAL_LEASE_MS = 300_000;
const WAIT_FOR_RESTARTED_MS = 30_000;

/** What the sweep asks of Temporal. Both throw when it does not answer, so that silence makes no orphan. */
export interface Workflows {
  isOpen(workflowId: string): Promise<boolean>;
  /** Starts the operation's reconciliation, or makes the open one look now. */
  reconcile(operation: OperationReference): Promise<void>;
}

/** Gives a workflow to each operation that has steps left and none, and a timer to each environment. */
export async function adoptOrphans(
  { ledger: { operations, environments, hosts }, wakeTimer }: Dependencies,
  workflows: Workflows,
  { isThorough }: SweepOrder,
  signal: AbortSignal,
): Promise<Pick<SweepReport, 'restarted' | 'unknown' | 'hostsAway'> & { hosts: string[] }> {
  const began = now();
  const woken: string[] = [];
  let restarted = 0;
  for (const { key, host, workflowId, status } of await operations.unreleased()) {
    signal.throwIfAborted();
    const operation = await operations.get(key);
    // It has no step to take until it is placed.
    if (operation.seat === 'waiting' && !isThorough) continue;
    const isAttended =
      (!isHandedOver(operation) && (await workflows.isOpen(workflowId))) ||
      (await workflows.isOpen(reconciliationId(key)));
    // It may have ended, as it should, while the others were asked about.
    const isOrphan = !isAttended && !(await operations.get(key)).releasedAt;
    if (isOrphan) restarted++;
    if (!isOrphan && !(isThorough && status === 'unknown')) continue;
    await workflows.reconcile({ key, host });
    woken.push(key);
  }
  for (const { key, host, sandboxId } of await environments.withTimers()) {
    signal.throwIfAborted();
    if (!(await workflows.isOpen(environmentTimerId(sandboxId)))) await wakeTimer({ key, host, sandboxId });
  }
  const isAtRest = ({ releasedAt, status, recovery }: Operation): boolean =>
    releasedAt !== undefined || (status === 'unknown' && (recovery?.lookedAt ?? '') >= began);
  const deadline = Date.now() + WAIT_FOR_RESTARTED_MS;
  if (isThorough)
    for (const key of woken)
      await operations.watch(key, isAtRest, { timeoutMs: deadline - Date.now(), signal });
  const unknown = (await operations.unreleased()).filter(({ status }) => status === 'unknown').length;
  const all = await hosts.all();
  const idsOf = (...states: HostState[]): string[] =>
    all.filter(({ state }) => states.includes(state)).map(({ id }) => id);
  return { restarted, unknown, hosts: idsOf('up'), hostsAway: idsOf('away', 'lost') };
}

/** Removes from this host what a released operation has left. One that is not released saves first, in its own steps. */
export async function tidyHost({
  ledger,
  host,
  spool,
  keepForMs,
  forgetTenant,
}: Dependencies): Promise<Pick<SweepReport, 'sandboxesRemoved' | 'straySandboxes'>> {
  const ownerOf = (id: string): Promise<Operation | undefined> =>
    ledger.operations.get(id.replace(/-.*/, '')).catch((error) => {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    });
  const straySandboxes: string[] = [];
  let sandboxesRemoved = 0;
  for (const provider of await host.providersInUse()) {
    for (const id of await provider.list()) {
      const owner = await ownerOf(id);
      if (!owner) straySandboxes.push(id);
      if (!owner?.releasedAt) continue;
      if (
        owner.environmentKey &&
        (await ledger.environments.needsSandbox(owner.environmentKey, id.replace(ANNEX, '')))
      )
        continue;
      await provider.destroy(id);
      sandboxesRemoved++;
    }
    if (keepForMs !== undefined) await provider.forgetStarts(Date.now() - keepForMs);
  }
  for (const key of spool.operationKeys()) if ((await ownerOf(key))?.releasedAt) await spool.remove(key);
  for (const chore of await ledger.purges.chores({ host: host.settings.id })) {
    const kept = await ledger.templates.contentHashes();
    for (const provider of await host.providersInUse()) await provider.forgetBases?.(kept);
    await forgetTenant(chore.tenant);
    await ledger.purges.endChore(chore);
  }
  await ledger.settings.set(`strays of ${host.settings.id}`, String(straySandboxes.length));
  return { sandboxesRemoved, straySandboxes };
}

export async function applyRetention(
  { ledger: { retention, operations }, artifacts, keepForMs }: Dependencies,
  signal: AbortSignal,
): Promise<Pick<SweepReport, 'operationsExpired' | 'blobsRemoved'>> {
  let operationsExpired = 0;
  await retention.forgetNotes(timeIn(-7 * DAY_MS));
  if (keepForMs !== undefined) {
    const before = timeIn(-keepForMs);
    const needed: string[] = [];
    for (const { key } of await operations.unreleased())
      needed.push(...urisIn(await operations.routeOf(key)));
    while (!signal.aborted) {
      const count = await retention.expireOperations(before, needed);
      if (count === 0) break;
      operationsExpired += count;
      // The ledger's calls never yield, and heartbeats must go out.
      await new Promise(setImmediate);
    }
    await retention.expireUploads(before, needed);
    await retention.expireApprovals(before);
  }
  return { operationsExpired, blobsRemoved: await removeDiscarded(retention, artifacts, signal) };
}

async function removeDiscarded(
  retention: Retention,
  artifacts: Artifacts,
  signal: AbortSignal,
): Promise<number> {
  const holder = randomUUID();
  let removed = 0;
  try {
    while (
      (await retention.discardedBlobs()).length > 0 &&
      (await retention.holdRemoval(holder, REMOVAL_LEASE_MS))
    ) {
      const until = Date.now() + REMOVAL_LEASE_MS / 2;
      for (const blob of await retention.discardedBlobs()) {
        signal.throwIfAborted();
        if (Date.now() > until) break;
        await artifacts.removeBytes(blob.tenant, blob.sha256);
        await retention.markGone(blob);
        removed++;
      }
    }
  } finally {
    await retention.holdRemoval(holder, 0);
  }
  return removed;
}
