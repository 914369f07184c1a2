import { hasCode } from '../shared/errors.js';
import { cancelledBeforeStart, neverStarted } from '../shared/outcome.js';
import { CONCLUDING, FINISHED, isIn } from '../stores/ledger/operations/states.js';
import type { Dependencies } from './dependencies.js';
import { isDone, NOTHING_LEFT, type Remaining, remainingOf } from './remaining.js';
import { loadRequest } from './step.js';
import { releaseInLedger } from './steps/release.js';

export interface Placement {
  /** Absent while the operation is in the queue. */
  host?: string;
  /** Set, with no steps left, when the operation needs no host any more. */
  remaining?: Remaining;
}

/**
 * Finds the operation's host. If the operation is still queued but was cancelled, or its ticket has expired
 * or been revoked, this records that it never started.
 */
export async function locate(deps: Dependencies, key: string): Promise<Placement> {
  const { operations, transitions } = deps.ledger;
  const operation = await operations.get(key);
  const { host, cancelRequestedAt, round } = operation;
  if (host) return { host };
  if (isIn(operation, FINISHED)) {
    await releaseInLedger(deps, operation);
    return { remaining: NOTHING_LEFT };
  }
  if (isIn(operation, CONCLUDING))
    return {
      remaining: isDone(remainingOf(operation, await loadRequest(deps, key))) ? NOTHING_LEFT : undefined,
    };
  try {
    if (cancelRequestedAt) throw cancelledBeforeStart();
    await deps.tickets.assertMaySend(operation);
    return {};
  } catch (error) {
    if (!hasCode(error, 'cancelled', 'ticket_expired', 'ticket_revoked')) throw error;
    await transitions.recordOutcome(key, round, neverStarted(error));
    return locate(deps, key);
  }
}
