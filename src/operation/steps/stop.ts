import { channelOf } from '../../channels/load-channel.js';
import type { Dependencies } from '../dependencies.js';
import { loadRequest, sandboxOf } from '../step.js';

/**
 * Kills a cancelled action that runs outside the worker, such as a command. Other actions need no kill,
 * because the cancel is already in the ledger: an action that has not started never will, and a step that is
 * sending a request watches the ledger for the cancel.
 */
export async function stop(deps: Dependencies, key: string): Promise<void> {
  const operation = await deps.ledger.operations.get(key);
  if (operation.state !== 'sent' || !operation.recoveryToken) return;
  const channel = await channelOf(await loadRequest(deps, key));
  await channel.stop?.(
    operation.recoveryToken,
    await sandboxOf({ ...deps, operation }),
    operation.cancelSignal,
  );
}
