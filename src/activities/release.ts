import { viewOf } from './checks/probe.js';
import type { Step } from './step.js';

/** Destroys the sandbox, and only once the ledger says that all is saved. */
export async function release({ operation, sandbox, ledger, secrets }: Step): Promise<void> {
  if (!operation.savedAt) throw new Error(`Operation ${operation.key} is not saved, so its sandbox stays`);
  for (const { provider, id } of [viewOf(sandbox), sandbox]) await provider.destroy(id);
  await ledger.liveOutput.clear(operation.key);
  await secrets.forgetMinted(operation.key);
  await ledger.transitions.markReleased(operation.key);
}
