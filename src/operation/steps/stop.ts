import { channelOf } from '../../channels/load-channel.js';
import type { Dependencies } from '../dependencies.js';
import { loadRequest, sandboxOf } from '../step.js';

/**
 * Kills a cancelled action that runs apart from its worker, such as a command. The cancel is already in the ledger, so
 * an action that has not started never will, and a step that is sending a request sees the cancel there.
 */
export async function stop(deps: Dependencies, key: string): Promise<void> {
  const operation = await deps.ledger.operations.get(key);
  if (operation.state !== 'sent' || !operation.recoveryToken) return;
  const channel = await channelOf(await loadRequest(deps, key));
  await channel.stop?.(operation.recoveryToken, await sandboxOf({ ...deps, operation }));
}
