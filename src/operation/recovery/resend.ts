import type { Destination } from '../../channels/define-action.js';
import { WritError } from '../../shared/errors.js';
import { isObject } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { resendDeadline } from '../../shared/network/write-answers.js';
import { isDoubt, neverStarted, problemOf } from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import { perform } from '../attempt.js';
import { failureOf } from '../checks/failure.js';
import { runChecks } from '../checks/run-checks.js';
import { type Doubt, fieldsAfterSend, type Unresolved } from './doubt.js';
import { withLostWrites } from './lost-writes.js';

/** The time until which the first send's idempotency key makes a resend safe. Undefined if that send had no key. */
export function keyValidUntil({ operation, recovery }: Doubt, { target }: Destination): number | undefined {
  const used = isObject(operation.recoveryToken) ? operation.recoveryToken.idempotency : undefined;
  const declared = target?.kind === 'http' ? target.idempotency : undefined;
  if (!isObject(used) || !declared || used.header !== declared.header) return undefined;
  const windowMs = Math.min(Number(used.windowMs), declared.windowMs);
  return resendDeadline(Date.parse(recovery.sentAt ?? ''), windowMs);
}

/**
 * Sends the write again, unless something forbids it. The caller has shown that a resend cannot repeat an effect:
 * either an idempotency key is valid until `notAfter`, or the lookup proved that there was no effect and `notAfter` is
 * Infinity.
 */
export async function resend(doubt: Doubt, notAfter: number): Promise<Unresolved | undefined> {
  const { step, recovery } = doubt;
  const obstacle = await obstacleToResend(doubt);
  if (obstacle) return obstacle;
  // Under an idempotency key the preconditions are not checked again, because the first send may have changed them.
  if (notAfter === Number.POSITIVE_INFINITY) {
    const failure = failureOf(await runChecks(step, step.request.preconditions), 'precondition_failed');
    if (failure?.code === 'evidence_unavailable') return { why: failure.message, isWorthRetrying: true };
    if (failure) {
      await doubt.close(neverStarted(new WritError(failure.code, failure.message)), 'lookup');
      return undefined;
    }
  }

  const answered = await perform(step, {
    action: step.request,
    by: 'action',
    round: doubt.seen.round + 1,
    resend: { notAfter },
    sent: () => step.fault('reconcile.after-send'),
    async arm() {
      const latest = await step.ledger.operations.get(doubt.seen.key);
      await step.tickets.assertMaySend(latest);
      await doubt.startResend(latest.ticket.jti, latest.recoveryToken ?? null);
      await step.fault('reconcile.after-arm');
    },
  });
  const outcome = await withLostWrites(step, answered);
  if (outcome.effect !== 'none' && !isDoubt(outcome)) {
    await doubt.close(outcome, 'resend');
    return undefined;
  }

  // A refused resend does not resolve the doubt, because the first send may still have had its effect.
  const isRefused =
    outcome.refusal !== undefined || (outcome.effect === 'none' && outcome.ranToEnd && !outcome.isTransient);
  const wasArmed = doubt.recovery.sends.length > recovery.sends.length;
  if (wasArmed)
    await doubt.record({ ...fieldsAfterSend(outcome), refusal: isRefused ? outcome.summary : undefined });
  const why = `The last resend did not settle it: ${oneLine(problemOf(outcome), 300)}.`;
  return (await obstacleToResend(doubt)) ?? { why, isWorthRetrying: true };
}

async function obstacleToResend({ step, recovery, seen }: Doubt): Promise<Unresolved | undefined> {
  const { refusal, sends, notBefore } = recovery;
  if (refusal)
    return {
      why: `A resend was refused (${refusal}), which says nothing of the first send.`,
      isWorthRetrying: false,
    };
  if (sends.length >= limits.sends)
    return { why: `It has been sent ${sends.length} times.`, isWorthRetrying: false };
  try {
    await step.tickets.assertMaySend(await step.ledger.operations.get(seen.key));
  } catch (error) {
    if (!(error instanceof WritError) || error.code === 'store_unavailable') throw error;
    if (step.operation.parentKey) return { why: 'Its ticket was revoked.', isWorthRetrying: false };
    const why = `Its ticket is no longer good (${error.code}). Submit the same request with a fresh one.`;
    return { why, isWorthRetrying: false, needsTicket: true };
  }
  const retryAt = notBefore ? Date.parse(notBefore) : 0;
  return retryAt > Date.now()
    ? { why: `The target's Retry-After asks for a pause until ${notBefore}.`, isWorthRetrying: true, retryAt }
    : undefined;
}
