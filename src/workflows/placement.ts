import { CancellationScope, condition, defineSignal, isCancellation, setHandler } from '@temporalio/workflow';
import { MOVED_SIGNAL } from '../shared/temporal-names.js';

// Tracks whether the operation may have moved, that is, been assigned to a host or reassigned to another. The
// `moved` signal carries no host: it only makes the workflow read the host from the ledger again. Temporal
// gives each workflow run its own copy of this module's state.

let isHostStale = false;
const callsToOldHost = new Set<CancellationScope>();

/**
 * Handles the `moved` signal: marks the known host as stale, and cancels the activities that are waiting on
 * it.
 */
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

/** Returns whether the host was marked stale, and clears the mark. */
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
