import { viewOf } from './checks/probe.js';
import { type Step, sandboxOf } from './step.js';

/** Removes all that the operation holds on its host, and only once the ledger says that all is saved. */
export async function release(step: Step): Promise<void> {
  const { operation, ledger, secrets, spool, fault } = step;
  if (!operation.savedAt) throw new Error(`Operation ${operation.key} is not saved, so its sandbox stays`);
  await fault('release.before-destroy');
  await destroySandboxes(step);
  await spool.remove(operation.key);
  await fault('release.after-destroy');
  await ledger.liveOutput.clear(operation.key);
  await secrets.forgetMinted(operation.key);
  await ledger.transitions.markReleased(operation.key);
}

export async function destroySandboxes(step: Step): Promise<void> {
  if (!step.operation.provider) return;
  const sandbox = await sandboxOf(step);
  for (const { provider, id } of [viewOf(sandbox), sandbox]) await provider.destroy(id);
}
