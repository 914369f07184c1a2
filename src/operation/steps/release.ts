import type { Operation } from '../../stores/ledger/operations/operation.js';
import { isIn, UNSAVED } from '../../stores/ledger/operations/states.js';
import { processPrefixOf } from '../attempt.js';
import { probeSandboxOf } from '../checks/probe.js';
import { type HostContext, type Step, sandboxOf } from '../step.js';

/**
 * Removes the operation's sandboxes and files from its host, but only once the ledger says that its output is saved.
 */
export async function release(step: Step): Promise<void> {
  const { operation, spool, fault } = step;
  if (isIn(operation, UNSAVED))
    throw new Error(`Operation ${operation.key} is not saved, so its sandbox stays`);
  await fault('release.before-destroy');
  await destroySandboxes(step);
  await spool.remove(operation.key);
  await fault('release.after-destroy');
  await releaseInLedger(step, operation);
}

/** Marks the operation as released, and deletes its live output and short-lived secrets. */
export async function releaseInLedger(
  { ledger, secrets, telemetry }: HostContext,
  { key, backgroundProcess }: Operation,
): Promise<void> {
  // A background process keeps its live output and its secrets until it has ended.
  if (!backgroundProcess) {
    await ledger.liveOutput.clear(key);
    await secrets.forgetMinted(key);
  }
  if (await ledger.transitions.markReleased(key)) telemetry.released(key);
}

/**
 * Destroys the operation's sandboxes. In a persistent environment's sandbox, only the operation's own processes are
 * removed.
 */
export async function destroySandboxes(step: Step): Promise<void> {
  const { operation, ledger } = step;
  if (!operation.provider) return;
  const { provider, id } = await sandboxOf(step);
  await provider.destroy((await probeSandboxOf(step)).id);
  if (!operation.environmentKey || !(await ledger.environments.needsSandbox(operation.environmentKey, id)))
    return provider.destroy(id);
  const isOwn = (name: string): boolean =>
    name.startsWith(processPrefixOf(step)) && name !== operation.backgroundProcess?.name;
  for (const name of (await provider.processNames(id)).filter(isOwn)) await provider.forget(id, name);
}
