import { setTimeout as sleep } from 'node:timers/promises';
import { WritError } from '../shared/errors.js';
import type { Host } from '../shared/placement.js';
import { isSubmissionOf, withoutSandboxSuffix } from '../shared/temporal-names.js';
import { PURGE_TYPE, type PurgeList } from '../shared/tenant-data.js';
import { countOf } from '../shared/text.js';
import { actorOf, type Caller } from '../stores/ledger/access/tokens.js';
import { retryThroughOutage } from '../stores/ledger/database/outage.js';
import { LIVE } from '../stores/ledger/environments/persistent-environment.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import { FINISHED, isIn } from '../stores/ledger/operations/states.js';
import { signalCancel } from './cancel.js';
import type { GatewayDependencies } from './dependencies.js';

const POLL_INTERVAL_MS = 500;
const NO_LIMIT = 1_000_000;

/**
 * Refuses to purge a tenant that has `unknown` operations. Their records are the only evidence that a write
 * may have reached an external system, and that someone has to check.
 */
export async function assertNoUnknownOperations({ search }: Ledger, tenant: string): Promise<void> {
  const { operations: unknown } = await search.operations(tenant, { status: 'unknown', limit: 5 });
  if (unknown.length === 0) return;
  throw new WritError(
    'tenant_busy',
    `Tenant ${tenant} has operations that are unknown (${unknown.map(({ operationId }) => operationId).join(', ')}). Settle them with \`writ resolve\`, then purge again.`,
  );
}

/**
 * Deletes all of a tenant's data, once the ledger has closed the tenant to new work. Every step is safe to
 * repeat, and the ledger rows are deleted last, so an interrupted purge can be run again.
 */
export async function purge(
  deps: GatewayDependencies,
  caller: Caller,
  progress: (message: string) => void,
): Promise<void> {
  const { ledger, engine, artifacts, signer, installationId } = deps;
  const { tenant } = caller;
  await retryThroughOutage(`Stopping the work of tenant ${tenant}`, () => stopAll(deps, caller, progress));

  progress('Cleaning the hosts');
  const hosts = (await ledger.hosts.all()).filter(({ state }) => state !== 'gone').map(({ id }) => id);
  await ledger.purges.addHostCleanups(tenant, hosts);
  await engine.sweep();
  await retryThroughOutage(`Erasing the histories of tenant ${tenant}`, () =>
    eraseHistories(deps, tenant, progress),
  );
  progress('Removing stored files');
  await artifacts.removeAllBytes(tenant);

  const hostsPending = (await ledger.purges.hostCleanups({ tenant })).map(({ host }) => host);
  const hostsCleaned = hosts.filter((id) => !hostsPending.includes(id));
  await ledger.purges.finish(tenant, actorOf(caller), {
    list: (facts) =>
      signer.sign(PURGE_TYPE, {
        installation: installationId,
        ...facts,
        hostsCleaned,
        hostsPending,
      } satisfies PurgeList),
    checkpoint: (end) => signer.signCheckpoint(tenant, { ...end, purge: true }),
  });
  await deps.scrubFiles();
}

async function stopAll(
  { ledger, engine }: GatewayDependencies,
  caller: Caller,
  progress: (message: string) => void,
): Promise<void> {
  const { operations, environments } = ledger;
  const { tenant } = caller;
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    await assertNoUnknownOperations(ledger, tenant);
    const busy = [...(await operations.unreleased()), ...(await operations.withBackgroundProcesses())].filter(
      (one) => one.tenant === tenant,
    );
    const live = await environments.list(tenant, LIVE, NO_LIMIT);
    if (busy.length + live.length === 0) return;
    const isAwaited = ({ id, state }: Host): boolean =>
      state === 'away' && [...busy, ...live].some(({ host }) => host === id);
    const away = (await ledger.hosts.all()).find(isAwaited);
    progress(
      away
        ? `Waiting for host ${away.name}, which does not answer. If it is dead, run \`writ host forget ${away.name}\``
        : `Stopping ${countOf(busy.length, 'operation')} and ${countOf(live.length, 'environment')}`,
    );
    for (const { key } of busy) {
      const operation = await operations.get(key);
      const { operationId, cancelRequestedAt, parentKey } = operation;
      // The cancel of a saga stops its step, and leaves its undos to finish.
      if (parentKey || cancelRequestedAt || isIn(operation, FINISHED)) continue;
      const cancelled = await operations.requestCancel(tenant, operationId, actorOf(caller));
      if (cancelled) await signalCancel(engine, cancelled);
    }
    for (const environment of live.filter(({ ending }) => !ending?.discard)) {
      if (await environments.beginStop(environment, { to: 'destroyed', reason: 'request', discard: true }))
        await engine.wakeTimer(environment);
    }
  }
}

/** Deletes the tenant's workflow histories, and waits until Temporal lists none of them. */
async function eraseHistories(
  { ledger, engine }: GatewayDependencies,
  tenant: string,
  progress: (message: string) => void,
): Promise<void> {
  const workflowIds = new Set((await ledger.purges.workflowIdsOf(tenant)).map(withoutSandboxSuffix));
  const otherTenantsRunIds = new Set(await ledger.purges.runsOfOthers(tenant));
  const erasedRunIds = new Set<string>();
  for (; ; await sleep(POLL_INTERVAL_MS)) {
    const remainingRuns = [];
    for await (const { workflowId, runId } of engine.runs())
      if (
        (workflowIds.has(withoutSandboxSuffix(workflowId)) && !otherTenantsRunIds.has(runId)) ||
        isSubmissionOf(tenant, workflowId)
      )
        remainingRuns.push({ workflowId, runId });
    if (remainingRuns.length === 0) return;
    progress(`Waiting for Temporal to delete ${countOf(remainingRuns.length, 'workflow')}`);
    const newRuns = remainingRuns.filter(({ runId }) => !erasedRunIds.has(runId));
    await ledger.purges.countHistories(tenant, erasedRunIds.size + newRuns.length);
    for (const run of newRuns) {
      await engine.erase(run);
      erasedRunIds.add(run.runId);
    }
  }
}
