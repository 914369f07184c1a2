import { CancellationScope, condition, defineSignal, isCancellation, setHandler } from '@temporalio/workflow';
import { MOVED_SIGNAL } from '../shared/temporal-names.js';

// The ledger says which host has an operation. The `moved` signal only tells the workflow to ask again.
// Temporal gives each workflow run its own copy of this module's state.

let isHostStale = false;
const callsToOldHost = new Set<CancellationScope>();

export function listenForMoves(): void {
  setHandler(defineSignal(MOVED_SIGNAL), () => {
    markHostStale();
    for (const scope of callsToOldHost) scope.cancel();
  });
}

/** Makes the next step ask the ledger which host has the operation. */
export function markHostStale(): void {
  isHostStale = true;
}

/** Whether the host was marked stale since the last call. */
export function takeHostStale(): boolean {
  const wasStale = isHostStale;
  isHostStale = false;
  return wasStale;
}

/** Waits for the `moved` signal. The timeout only covers a signal that was lost. */
export async function awaitMove(timeoutMs: number): Promise<void> {
  await condition(() => isHostStale, timeoutMs);
}

/** Runs a call to a host, and returns undefined if the operation is moved before the call ends. */
export async function untilMoved<T>(call: () => Promise<T>): Promise<T | undefined> {
  const scope = new CancellationScope();
  callsToOldHost.add(scope);
  try {
    return await scope.run(call);
  } catch (error) {
    if (!isCancellation(error)) throw error;
    return undefined;
  } finally {
    callsToOldHost.delete(scope);
  }
}
