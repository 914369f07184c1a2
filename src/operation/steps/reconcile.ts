import { checksReadWorkspace } from '../../request/needs.js';
import { logFailure } from '../../shared/background-failure.js';
import { WritError } from '../../shared/errors.js';
import { oneLine } from '../../shared/text.js';
import { now } from '../../stores/ledger/database/tables.js';
import { CONCLUDING, IN_DOUBT, isIn } from '../../stores/ledger/operations/states.js';
import { observationOf } from '../observation.js';
import { ConcurrentChange, Doubt, type Unresolved } from '../recovery/doubt.js';
import { investigate } from '../recovery/investigate.js';
import { markUnansweredWritesLost } from '../recovery/lost-writes.js';
import { putJobInDoubt } from '../recovery/stop-job.js';
import { remainingOf } from '../remaining.js';
import { wakeParent } from '../saga/wake-parent.js';
import type { Step } from '../step.js';
import { destroySandboxes } from './release.js';

const SHORTEST_PAUSE_MS = 250;
const LONGEST_PAUSE_MS = 600_000;

/** Tries once to resolve an operation that is in doubt. The `reconciliation` workflow waits between tries. */
export async function reconcile(given: Step): Promise<void> {
  const { request, ledger, timeouts } = given;
  const { key } = given.operation;
  const remaining = remainingOf(given.operation, request);
  if (!isIn(given.operation, CONCLUDING) || !remaining.reconcile || remaining.persist) return;
  const lookedAt = now();
  if (!isIn(given.operation, IN_DOUBT)) await putJobInDoubt(given, given.operation, given.operation.outcome);
  await ledger.transitions.enter(key, 'reconcile');
  await markUnansweredWritesLost(given);
  const operation = await ledger.operations.get(key);
  if (!isIn(operation, IN_DOUBT)) return;

  // Ignore the cancel signal from here on: even after a cancel, Writ must find out whether the effect
  // happened.
  const step = operation.cancelRequestedAt ? { ...given, cancelled: new AbortController().signal } : given;
  const doubt = new Doubt(step, operation);
  const answerBy = Date.parse(operation.doubtedAt) + timeouts.answerWithinMs;
  // A lookup that hangs must not keep callers waiting, so they get `unknown` at the deadline.
  const overdue = setTimeout(
    () => declareUnknown(doubt, lookedAt).catch(logFailure(`Declaring operation ${key} unknown`)),
    answerBy > Date.now() ? answerBy - Date.now() : timeouts.answerWithinMs,
  );
  try {
    // Record that no send is in progress. A host has one worker, which runs an operation's steps one at a
    // time, so any earlier resend from this host has ended.
    await doubt.record({ closedAt: doubt.recovery.closedAt ?? now(), nextLookupAt: undefined });
    const { silentSender } = doubt.recovery;
    // `silentSender` is a lost host that might still send the write. Clear it once that host is no longer
    // `lost`: a new worker has started there, or a person has said that the host is gone.
    if (silentSender && (await ledger.hosts.find(silentSender))?.state !== 'lost')
      await doubt.record({ silentSender: undefined, closedAt: now() });
    const unresolved = await investigate(doubt).catch(unresolvedBy);
    if (!unresolved) return;
    const nextAt = nextTryAt(doubt, unresolved);
    const nextLookupAt = nextAt === undefined ? undefined : new Date(nextAt).toISOString();
    const recoveryChanges = {
      lookedAt,
      nextLookupAt,
      whyNotResent: oneLine(unresolved.why, 800),
      needsTicket: unresolved.needsTicket,
    };
    if (nextAt !== undefined && nextAt < answerBy && !operation.observation)
      return await doubt.record(recoveryChanges);
    doubt.recovery = { ...doubt.recovery, ...recoveryChanges };
    await declareUnknown(doubt);
    // Everything is saved and a doubt may last for days, so the sandbox is destroyed unless a check needs it.
    if (!checksReadWorkspace(request)) await destroySandboxes(step);
  } catch (error) {
    if (!(error instanceof ConcurrentChange)) throw error;
  } finally {
    clearTimeout(overdue);
  }
}

/**
 * Turns an error into a reason to try later. Examples are a target that was removed from writ.yaml, and an unfilled
 * placeholder.
 */
function unresolvedBy(error: unknown): Unresolved {
  if (!(error instanceof WritError) || error.code === 'store_unavailable') throw error;
  return { why: error.message, isWorthRetrying: true };
}

/**
 * When to try again. The pause grows with the age of the doubt. Undefined when only a person or a fresh ticket can
 * help.
 */
function nextTryAt(
  { operation, recovery }: Doubt,
  { isWorthRetrying, retryAt }: Unresolved,
): number | undefined {
  if (!isWorthRetrying) return undefined;
  const ageMs = Date.now() - Date.parse(operation.doubtedAt);
  const usual = Date.now() + Math.min(Math.max(ageMs / 2, SHORTEST_PAUSE_MS), LONGEST_PAUSE_MS);
  // At this point, `nextLookupAt` is set only if the lookup answered with Retry-After.
  const notBefore = recovery.nextLookupAt ? Date.parse(recovery.nextLookupAt) : 0;
  return Math.max(Math.min(usual, retryAt ?? usual), notBefore);
}

/**
 * Gives waiting callers the status `unknown`. If a try is still running, pass its start as `lookingSince`,
 * which is shown as `nextLookupAt`. Without that field, callers would think that Writ has stopped trying.
 */
async function declareUnknown(doubt: Doubt, lookingSince?: string): Promise<void> {
  const { step, operation } = doubt;
  const { ledger, request } = step;
  const shown = {
    whyNotResent: 'It is still being looked into.',
    ...doubt.recovery,
    nextLookupAt: doubt.recovery.nextLookupAt ?? lookingSince,
  };
  const observation = await observationOf(ledger, { ...operation, recovery: shown }, request);
  await ledger.doubts.declareUnknown(doubt.seen, doubt.recovery, observation);
  await wakeParent(step, operation);
}
