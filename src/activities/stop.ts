import { channelOf } from './channels/index.js';
import type { Dependencies } from './dependencies.js';
import { loadOperation, sandboxOf } from './step.js';

/** Ends the action. The cancel is already in the ledger, so a round that is not armed never will be. */
export async function stop(deps: Dependencies, key: string): Promise<void> {
  const { operation, request } = await loadOperation(deps, key);
  if (!operation.armedAt || operation.outcome) return;
  const sandbox = await sandboxOf(deps, operation);
  await channelOf(request).stop(request.actionPayload, operation.note ?? null, { sandbox });
}
