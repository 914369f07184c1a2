import { type SandboxProvider, SIDECAR_SUFFIX } from '../../sandboxes/provider.js';
import { hasCode } from '../../shared/errors.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { isIn, RELEASED } from '../../stores/ledger/operations/states.js';
import type { Dependencies } from '../dependencies.js';
import { type SweepResult, SweepTasks } from './tasks.js';

/** How long a marker, the host's record that a process was started, is kept by default. */
const MARKERS_KEPT_MS = 3_600_000;

/**
 * Removes the sandboxes and files that released operations have left on this host. Unreleased operations are never
 * touched.
 */
export async function tidyHost({
  ledger,
  host,
  spool,
  keepForMs,
  forgetTenant,
}: Dependencies): Promise<SweepResult<'sandboxesRemoved' | 'straySandboxes'>> {
  const ownerOf = (id: string): Promise<Operation | undefined> =>
    ledger.operations.get(id.replace(/-.*/, '')).catch((error) => {
      if (!hasCode(error, 'not_found')) throw error;
      return undefined;
    });
  const tasks = new SweepTasks();
  const onHost = `on host ${host.settings.id}`;
  const straySandboxes: string[] = [];
  let sandboxesRemoved = 0;
  const removeIfLeftOver = async (provider: SandboxProvider, id: string): Promise<void> => {
    // The sandbox of a stdio target's server outlives the call that made it, and even that call's record.
    if (await ledger.environments.isLiveSandbox(id)) return;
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
    await tasks.run(`Tidying ${provider.name} ${onHost}`, async () => {
      for (const id of await provider.list())
        await tasks.run(`Removing sandbox ${id} ${onHost}`, () => removeIfLeftOver(provider, id));
      // An operation with no outcome yet may still need its marker, to know whether its process started.
      const neededSince = await ledger.operations.oldestUnansweredAt(host.settings.id);
      const keptMs = Math.min(MARKERS_KEPT_MS, keepForMs ?? MARKERS_KEPT_MS);
      await provider.forgetStarts((neededSince ? Date.parse(neededSince) : Date.now()) - keptMs);
      // A host that is only `lost` may come back, and still have files to save.
      const gone = (await ledger.hosts.all()).filter(({ state }) => state === 'gone');
      const leaked = await provider.removeLeaked(gone.map(({ id }) => id));
      sandboxesRemoved += leaked;
    });
  }
  await tasks.run(`Tidying the spool ${onHost}`, async () => {
    for (const key of spool.operationKeys()) {
      const owner = await ownerOf(key);
      if (owner && isIn(owner, RELEASED)) await spool.remove(key);
    }
  });
  for (const cleanup of await ledger.purges.hostCleanups({ host: host.settings.id })) {
    await tasks.run(`Purging tenant ${cleanup.tenant} ${onHost}`, async () => {
      const kept = await ledger.templates.contentHashes();
      for (const provider of await host.providersInUse()) await provider.forgetBases(kept);
      await forgetTenant(cleanup.tenant);
      await ledger.purges.finishHostCleanup(cleanup);
    });
  }
  await ledger.settings.set(`strays of ${host.settings.id}`, String(straySandboxes.length));
  return { sandboxesRemoved, straySandboxes, failures: tasks.failures };
}
