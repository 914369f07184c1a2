import { channelOf } from '../../channels/load-channel.js';
import type { Dependencies } from '../dependencies.js';
import { loadRequest, sandboxOf } from '../step.js';

/**
 * Ends an action that outlives its worker. The cancel is already in the ledger, so a round that has not
 * started never will, and a step that is sending sees it there.
 */
export async function stop(deps: Dependencies, key: string): Promise<void> {
  const operation = await deps.ledger.operations.get(key);
  if (operation.state !== 'sent' || !operation.recoveryToken) return;
  const channel = await channelOf(await loadRequest(deps, key));
  await channel.stop?.(operation.recoveryToken, await sandboxOf({ ...deps, operation }));
}
