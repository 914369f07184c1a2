import { setTimeout as sleep } from 'node:timers/promises';
import { logFailure } from '../../../shared/background-failure.js';
import { messageOf, WritError } from '../../../shared/errors.js';

const TRY_AGAIN_MS = 500;

/** The ledger's database is down, locked or full. The same call may succeed later. */
export class LedgerUnavailable extends WritError {
  constructor(cause: unknown, remedy: string) {
    super('store_unavailable', `The ledger's database failed (${messageOf(cause)}). ${remedy}`, { cause });
  }
}

/**
 * Retries `work` until the ledger is available. Use it to store a fact that only this process knows, such as
 * a target's answer. The work must be safe to repeat, because a commit may have succeeded though its
 * acknowledgement was lost. `task` names the work in the log.
 */
export async function retryThroughOutage<T>(task: string, work: () => Promise<T>): Promise<T> {
  for (; ; await sleep(TRY_AGAIN_MS)) {
    try {
      return await work();
    } catch (error) {
      if (!(error instanceof LedgerUnavailable)) throw error;
      logFailure(task)(error);
    }
  }
}
