import { destinationOf } from '../../channels/actions.js';
import type { Failure } from '../../shared/errors.js';
import type { Outcome } from '../../shared/outcome.js';
import { problemOf } from '../../shared/outcome.js';
import { type Recovery, withLookup } from '../../shared/recovery.js';
import { countOf, formatSeconds } from '../../shared/text.js';
import { timeIn } from '../../stores/ledger/database/tables.js';
import { readOnlyAttempt, recover } from '../attempt.js';
import { canLookupProve, type LookupResult, readLookup } from '../checks/lookup.js';
import { networkContextOf } from '../network.js';
import type { Doubt, Unresolved } from './doubt.js';
import { countAcceptedWritesOfServer, outcomeAfterLookup } from './lost-writes.js';
import { settleMsOf } from './refusal.js';
import { keyValidUntil, resend } from './resend.js';
import { stopJob } from './stop-job.js';

/** How many times to run a transaction whose COMMIT keeps being lost and rolled back. */
const MAX_RESTARTS = 5;
const ACCEPTED = 202;

const nothingDone = (summary: string, error: Failure): Outcome => ({
  effect: 'none',
  summary,
  ranToEnd: false,
  error,
});

/**
 * Tries once to find out whether an action in doubt had its effect: asks the target, reads the lookup, and resends if
 * that is safe. Returns undefined if the doubt is resolved, and otherwise the reason why it is not.
 */
export async function investigate(doubt: Doubt): Promise<Unresolved | undefined> {
  const { step, operation, recovery } = doubt;
  if (recovery.isJobKnown) return stopJob(doubt);
  if (step.request.actionType === 'person') return { why: 'It waits for a person.', isWorthRetrying: false };
  const { outcome } = operation;
  const { ending, refusal, result, usage } = outcome;
  // The sandbox's own retry has resolved every lost write, so the command's own outcome stands.
  if (ending && !operation.lostWrites) {
    await doubt.close({ ...ending, result, usage }, 'resend');
    return undefined;
  }
  // A stdio server that lost a write through the proxy is like a command that did: it is never run again.
  const hasLostWrites = operation.lostWrites !== undefined;
  const destination = hasLostWrites ? undefined : destinationOf(step.request, networkContextOf(step));
  // `execute` has already read all that a stdio server has to say.
  const canAsk = destination && destination.target?.kind !== 'stdio' && !recovery.isRestored;
  const targetVerdict = canAsk ? await askTarget(doubt) : undefined;
  if (targetVerdict === 'closed') return undefined;

  const { lookup } = step.request.recovery;
  const isLookupUsable = lookup !== undefined && canLookupProve(operation.baseline);
  const lookupResult = isLookupUsable ? await readLookup(step, lookup) : undefined;
  if (lookupResult)
    await doubt.record({
      lastLookup: lookupResult.reading,
      lookups: withLookup(doubt.recovery.lookups, lookupResult.reading),
    });
  await step.fault('reconcile.after-lookup');
  if (lookupResult?.reading.verdict === 'present') {
    const summary = `${step.request.actionType}: its answer was ${refusal ? 'no success' : 'lost'}, and the lookup found its effect`;
    const applied: Outcome = { effect: 'applied', summary, ranToEnd: true, result: lookupResult.found };
    const end = await outcomeAfterLookup(step, outcome, applied);
    if (!end)
      return {
        why: 'It lost several writes, and the lookup cannot speak for them all.',
        isWorthRetrying: false,
      };
    await doubt.close(end, 'lookup');
    return undefined;
  }

  // Without a configured settleMs, assume that a target that has answered will not apply the write later,
  // unless the answer was 202 Accepted.
  const assumedSettleMs = refusal && result?.status !== ACCEPTED ? 0 : undefined;
  const settleMs = hasLostWrites ? undefined : (settleMsOf(step) ?? assumedSettleMs);
  const noResend = reasonNotToResend(recovery, await countAcceptedWritesOfServer(step));
  // The time after which the write can no longer be applied. NaN, which fails every comparison, if there is no such
  // time.
  const settledAt =
    noResend || !recovery.closedAt ? Number.NaN : Date.parse(recovery.closedAt) + (settleMs ?? Number.NaN);
  const isRuledOut =
    lookupResult?.reading.verdict === 'absent' && Date.parse(lookupResult.reading.at) >= settledAt;
  const keyUntil = destination && keyValidUntil(doubt, destination);
  let unresolved: Unresolved | undefined;
  if (refusal && isRuledOut) {
    const summary = `${outcome.summary}, and the lookup shows no effect`;
    await doubt.close({ effect: 'none', summary, ranToEnd: true, result, error: refusal }, 'lookup');
  } else if (operation.cancelRequestedAt && isRuledOut) {
    const message =
      'It was cancelled, and the lookup shows that it had no effect. Send a new operationId to run it.';
    await doubt.close(nothingDone('Cancelled', { code: 'cancelled', message }), 'lookup');
  } else if (operation.cancelRequestedAt) {
    unresolved = await stopJob(doubt, settledAt);
  } else if (noResend && destination) {
    unresolved = targetVerdict || noResend;
  } else if (!refusal && (isRuledOut || Date.now() < (keyUntil ?? 0))) {
    unresolved = await resend(doubt, isRuledOut ? Number.POSITIVE_INFINITY : Number(keyUntil));
  } else {
    unresolved = targetVerdict || {
      why: destination
        ? whyNotResent(doubt, lookupResult, settleMs, keyUntil)
        : 'A sandboxed action that has started is never run again.',
      isWorthRetrying: false,
    };
  }
  if (!unresolved || !lookupResult) return unresolved;
  if (lookupResult.retryAfterMs) await doubt.record({ nextLookupAt: timeIn(lookupResult.retryAfterMs) });
  return {
    ...unresolved,
    isWorthRetrying: true,
    retryAt: unresolved.retryAt ?? (settledAt > Date.parse(lookupResult.reading.at) ? settledAt : undefined),
  };
}

/** Returns a reason if neither an idempotency key nor a lookup can make a resend safe. */
function reasonNotToResend(
  { silentSender, isRestored }: Recovery,
  acceptedWrites: number,
): Unresolved | undefined {
  if (acceptedWrites > 0)
    return {
      why: `Its server made ${countOf(acceptedWrites, 'write')} that a target accepted, which a resend would repeat.`,
      isWorthRetrying: false,
    };
  if (isRestored)
    return {
      why: 'It was in flight when the backup was made, so what followed is not known.',
      isWorthRetrying: false,
    };
  if (!silentSender) return undefined;
  const why = `Host ${silentSender} may only be frozen, and still send it. If it is gone for good, use \`writ host forget\`.`;
  return { why, isWorthRetrying: true };
}

/** Asks a target that keeps its own record of the attempt, as a database does of a transaction. */
async function askTarget(doubt: Doubt): Promise<Unresolved | 'closed' | undefined> {
  const { step, operation, recovery } = doubt;
  const found = await recover(
    step,
    readOnlyAttempt(step, step.request, 'probe'),
    operation.recoveryToken ?? null,
  );
  if (!found) return undefined;
  if (found !== 'never_sent') {
    if (found.effect === 'unknown') return { why: `${problemOf(found)}.`, isWorthRetrying: true };
    await doubt.close(found, 'target');
  } else if (recovery.sends.length < MAX_RESTARTS) {
    await step.fault('reconcile.before-record');
    await step.ledger.doubts.startOver(doubt.seen, recovery);
  } else {
    const message = `It was tried ${MAX_RESTARTS} times, and each was lost and rolled back. Check the target, then send a new operationId.`;
    await doubt.close(nothingDone('Rolled back', { code: 'target_unreachable', message }), 'target');
  }
  return 'closed';
}

/** Explains to the caller why the write was not resent. */
function whyNotResent(
  { step, recovery, operation }: Doubt,
  lookupResult?: LookupResult,
  settleMs?: number,
  keyUntil?: number,
): string {
  const unkeyed =
    keyUntil === undefined ? 'It carried no idempotency key' : "Its idempotency key's window has closed";
  const key = operation.outcome.refusal ? 'The target has answered it' : unkeyed;
  const { lookup } = step.request.recovery;
  if (!lookup) return `${key}, and the request has no recovery.lookup.`;
  if (!lookupResult) return `${key}, and the lookup passed even before the write, so it proves nothing.`;
  const { matches } = lookupResult.reading;
  if (matches)
    return `${key}, and the lookup found ${matches} items, which proves nothing. lastLookup shows them.`;
  if (!lookup.absent)
    return `${key}, and the lookup has no \`absent\`, which alone could prove that it had no effect.`;
  if (lookupResult.reading.verdict !== 'absent')
    return `${key}, and the lookup matches neither \`expect\` nor \`absent\`.`;
  return settleMs === undefined
    ? `${key}, and the target declares no settleMs, so it may still land.`
    : `${key}, and it may still land until ${formatSeconds(settleMs)} after ${recovery.closedAt}.`;
}
