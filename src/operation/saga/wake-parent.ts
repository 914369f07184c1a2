import { logFailure } from '../../shared/background-failure.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { FINISHED, isIn } from '../../stores/ledger/operations/states.js';
import type { Dependencies } from '../dependencies.js';

/** Tells a saga that one of its steps or undos has ended, or is unknown. A saga that misses this finds out by polling. */
export async function wakeParent(
  { ledger, wakeReconciliation }: Pick<Dependencies, 'ledger' | 'wakeReconciliation'>,
  { parentKey }: Operation,
): Promise<void> {
  if (!parentKey) return;
  const parent = await ledger.operations.get(parentKey);
  if (!isIn(parent, FINISHED))
    await wakeReconciliation(parent).catch(logFailure(`Waking operation ${parentKey}`));
}
