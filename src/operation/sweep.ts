import { randomUUID } from 'node:crypto';
import { type SandboxProvider, SIDECAR_SUFFIX } from '../sandboxes/provider.js';
import { urisIn } from '../shared/artifact.js';
import { logFailure } from '../shared/background-failure.js';
import { hasCode, messageOf } from '../shared/errors.js';
import type { HostState } from '../shared/placement.js';
import {
  environmentTimerId,
  type OperationReference,
  reconciliationId,
  type SweepOptions,
  type SweepReport,
} from '../shared/temporal-names.js';
import { oneLine } from '../shared/text.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import { LedgerUnavailable } from '../stores/ledger/database/outage.js';
import { now, timeIn } from '../stores/ledger/database/tables.js';
import { isHandedOver, type Operation } from '../stores/ledger/operations/operation.js';
import { isIn, RELEASED } from '../stores/ledger/operations/states.js';
import type { Retention } from '../stores/ledger/tenants/retention.js';
import type { Dependencies } from './dependencies.js';

/** A report is a Temporal payload, whose size is limited. The log has every failure. */
const FAILURES_LISTED = 20;
const DAY_MS = 86_400_000;
const REMOVAL_LEASE_MS = 300_000;
const WAIT_FOR_RESTARTED_MS = 30_000;

/** What the sweep asks of Temporal. Both throw when it does not answer, so that silence makes no orphan. */
export interface Workflows {
  isOpen(workflowId: string): Promise<boolean>;
  /** Starts the operation's reconciliation, or makes the open one look now. */
  reconcile(operation: OperationReference): Promise<void>;
}

/** Runs the parts of a sweep so that one that fails, perhaps every time, holds up no other. */
class Parts {
  readonly failures: string[] = [];

  constructor(private readonly signal?: AbortSignal) {}

  /** `task` completes the sentence "… failed". */
  async run(task: string, work: () => Promise<unknown>): Promise<void> {
    this.signal?.throwIfAborted();
    try {
      await work();
    } catch (error) {
      // Every other part would fail too, so Temporal tries the whole step again.
      if (error instanceof LedgerUnavailable || this.signal?.aborted) throw error;
      logFailure(task)(error);
      const failure = `${task} failed: ${oneLine(messageOf(error), 400)}`;
      if (this.failures.length < FAILURES_LISTED && !this.failures.includes(failure))
        this.failures.push(failure);
    }
  }
}

/** The result of a step. An older worker, or a history that it wrote, has no `failures`. */
type StepReport<Field extends keyof SweepReport> = Pick<SweepReport, Field> & { failures?: string[] };

/** Gives a workflow to each operation that has steps left and none, and a timer to each environment. */
export async function adoptOrphans(
  { ledger: { operations, environments, hosts }, wakeTimer }: Dependencies,
  workflows: Workflows,
  { isThorough }: SweepOptions,
  signal: AbortSignal,
): Promise<StepReport<'restarted' | 'unknown' | 'hostsAway'> & { hosts: string[] }> {
  const began = now();
  const parts = new Parts(signal);
  const woken: string[] = [];
  let restarted = 0;
  for (const { key, host, workflowId, status } of await operations.unreleased()) {
    await parts.run(`Sweeping operation ${key}`, async () => {
      const operation = await operations.get(key);
      // It has no step to take until it is placed.
      if (operation.slot === 'waiting' && !isThorough) return;
      const isAttended =
        (!isHandedOver(operation) && (await workflows.isOpen(workflowId))) ||
        (await workflows.isOpen(reconciliationId(key)));
      // It may have ended, as it should, while the others were asked about.
      const isOrphan = !isAttended && !isIn(await operations.get(key), RELEASED);
      if (!isOrphan && !(isThorough && status === 'unknown')) return;
      await workflows.reconcile({ key, host });
      if (isOrphan) restarted++;
      woken.push(key);
    });
  }
  for (const { key, host, sandboxId } of await environments.withTimers()) {
    await parts.run(`Restoring the timer of sandbox ${sandboxId}`, async () => {
      if (!(await workflows.isOpen(environmentTimerId(sandboxId)))) await wakeTimer({ key, host, sandboxId });
    });
  }
  const isAtRest = (operation: Operation): boolean => {
    const lookedAt = operation.recovery?.lookedAt;
    const isStillUnknown = operation.status === 'unknown' && lookedAt !== undefined && lookedAt >= began;
    return isIn(operation, RELEASED) || isStillUnknown;
  };
  const deadline = Date.now() + WAIT_FOR_RESTARTED_MS;
  if (isThorough)
    for (const key of woken)
      await operations.watch(key, isAtRest, { timeoutMs: deadline - Date.now(), signal });
  const unknown = (await operations.unreleased()).filter(({ status }) => status === 'unknown').length;
  const all = await hosts.all();
  const idsOf = (...states: HostState[]): string[] =>
    all.filter(({ state }) => states.includes(state)).map(({ id }) => id);
  return {
    restarted,
    unknown,
    hosts: idsOf('up'),
    hostsAway: idsOf('away', 'lost'),
    failures: parts.failures,
  };
}

/** Removes from this host what a released operation has left. One that is not released saves first, in its own steps. */
export async function tidyHost({
  ledger,
  host,
  spool,
  keepForMs,
  forgetTenant,
}: Dependencies): Promise<StepReport<'sandboxesRemoved' | 'straySandboxes'>> {
  const ownerOf = (id: string): Promise<Operation | undefined> =>
    ledger.operations.get(id.replace(/-.*/, '')).catch((error) => {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    });
  const parts = new Parts();
  const onHost = `on host ${host.settings.id}`;
  const straySandboxes: string[] = [];
  let sandboxesRemoved = 0;
  const removeIfLeftOver = async (provider: SandboxProvider, id: string): Promise<void> => {
    const owner = await ownerOf(id);
    if (!owner) straySandboxes.push(id);
    if (!owner || !isIn(owner, RELEASED)) return;
    if (
      owner.environmentKey &&
      (await ledger.environments.needsSandbox(owner.environmentKey, id.replace(SIDECAR_SUFFIX, '')))
    )
      return;
    await provider.destroy(id);
    sandboxesRemoved++;
  };
  for (const provider of await host.providersInUse()) {
    await parts.run(`Tidying ${provider.name} ${onHost}`, async () => {
      for (const id of await provider.list())
        await parts.run(`Removing sandbox ${id} ${onHost}`, () => removeIfLeftOver(provider, id));
      if (keepForMs !== undefined) await provider.forgetStarts(Date.now() - keepForMs);
    });
  }
  await parts.run(`Tidying the spool ${onHost}`, async () => {
    for (const key of spool.operationKeys()) {
      const owner = await ownerOf(key);
      if (owner && isIn(owner, RELEASED)) await spool.remove(key);
    }
  });
  for (const cleanup of await ledger.purges.hostCleanups({ host: host.settings.id })) {
    await parts.run(`Purging tenant ${cleanup.tenant} ${onHost}`, async () => {
      const kept = await ledger.templates.contentHashes();
      for (const provider of await host.providersInUse()) await provider.forgetBases(kept);
      await forgetTenant(cleanup.tenant);
      await ledger.purges.finishHostCleanup(cleanup);
    });
  }
  await ledger.settings.set(`strays of ${host.settings.id}`, String(straySandboxes.length));
  return { sandboxesRemoved, straySandboxes, failures: parts.failures };
}

export async function applyRetention(
  { ledger: { retention, operations }, artifacts, keepForMs }: Dependencies,
  signal: AbortSignal,
): Promise<StepReport<'operationsExpired' | 'blobsRemoved'>> {
  let operationsExpired = 0;
  await retention.deleteShortLivedRows(timeIn(-7 * DAY_MS));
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
  const parts = new Parts(signal);
  const blobsRemoved = await removeDiscarded(retention, artifacts, parts);
  return { operationsExpired, blobsRemoved, failures: parts.failures };
}

async function removeDiscarded(retention: Retention, artifacts: Artifacts, parts: Parts): Promise<number> {
  const holder = randomUUID();
  let removed = 0;
  try {
    while (
      (await retention.discardedBlobs()).length > 0 &&
      (await retention.leaseBlobRemoval(holder, REMOVAL_LEASE_MS))
    ) {
      const until = Date.now() + REMOVAL_LEASE_MS / 2;
      const before = removed;
      for (const blob of await retention.discardedBlobs()) {
        if (Date.now() > until) break;
        await parts.run(`Removing the stored file ${blob.sha256}`, async () => {
          await artifacts.removeBytes(blob.tenant, blob.sha256);
          await retention.markGone(blob);
          removed++;
        });
      }
      // Only files that cannot be removed are left, for the next sweep.
      if (removed === before) break;
    }
  } finally {
    await retention.leaseBlobRemoval(holder, 0);
  }
  return removed;
}
