import { CancellationScope, condition, defineSignal, isCancellation, setHandler } from '@temporalio/workflow';
import { MOVED_SIGNAL } from '../shared/temporal-names.js';

// The ledger says which host has an operation. A signal only tells the workflow to ask again.
// Each workflow run has its own copy of this state.

let mayHaveMoved = false;
const atOldHost = new Set<CancellationScope>();

export function followMoves(): void {
  setHandler(defineSignal(MOVED_SIGNAL), () => {
    suspectMove();
    for (const scope of atOldHost) scope.cancel();
  });
}

export function suspectMove(): void {
  mayHaveMoved = true;
}

/** True once after each sign of a move. */
export function takeSuspicion(): boolean {
  const was = mayHaveMoved;
  mayHaveMoved = false;
  return was;
}

/** The time only covers a signal that was lost. */
export async function awaitMove(timeoutMs: number): Promise<void> {
  await condition(() => mayHaveMoved, timeoutMs);
}

/** Undefined if a move comes first. */
export async function untilMoved<T>(work: () => Promise<T>): Promise<T | undefined> {
  const scope = new CancellationScope();
  atOldHost.add(scope);
  try {
    return await scope.run(work);
  } catch (error) {
    if (!isCancellation(error)) throw error;
    return undefined;
  } finally {
    atOldHost.delete(scope);
  }
}
