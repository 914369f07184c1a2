import { parseResolution } from '../shared/resolution.js';
import { FINISHED, isIn } from '../stores/ledger/operations/states.js';
import { openSagaOf, resolveInSaga } from '../stores/ledger/sagas/resolve.js';
import type { ControlDependencies } from './dependencies.js';
import { wakeParent } from './saga/wake-parent.js';

/**
 * Records a person's resolution that came through Temporal, under the same rules as one through the API. The
 * workflow of `key` wakes itself, and this wakes any other workflow that waits for the resolution.
 */
export async function resolve(deps: ControlDependencies, key: string, given: unknown): Promise<void> {
  const { ledger } = deps;
  const resolution = parseResolution(given);
  const who = resolution.by ?? 'a Temporal client';
  const operation = await ledger.operations.get(key);
  const saga = await openSagaOf(ledger, operation);
  if (!saga) return ledger.doubts.resolve(operation, resolution, who);
  const resolved = await resolveInSaga(ledger, saga, operation, { resolution, who });
  await ledger.sagas.retractUnknown(saga.operation.key);
  if (resolved && resolved.key !== key && !isIn(resolved, FINISHED)) await deps.wakeReconciliation(resolved);
  await wakeParent(deps, operation);
}
