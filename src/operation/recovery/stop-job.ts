import { fillActionWithinTime } from '../../request/fill-within-time.js';
import type { Outcome } from '../../shared/outcome.js';
import { now } from '../../stores/ledger/database/tables.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { expectsAbsence } from '../checks/error-answers.js';
import { performIsolated } from '../checks/probe.js';
import { runChecks } from '../checks/run-checks.js';
import { placeholderValuesOf, type Step } from '../step.js';
import type { Doubt, Unresolved } from './doubt.js';

/** Puts a cancelled action in doubt until the remote job that it started is confirmed stopped. */
export async function putJobInDoubt({ ledger }: Step, operation: Operation, outcome: Outcome): Promise<void> {
  const { startedAt = now(), ticket } = operation;
  const message =
    'It was cancelled, and recovery.cancel has not yet confirmed that its job has stopped. Wait, or look at the target and use `writ resolve`.';
  const { resolution, ...earlier } = operation.recovery ?? {
    sentAt: startedAt,
    sends: [{ at: startedAt, ticketId: ticket.jti }],
  };
  await ledger.doubts.openAfterAnswer(
    operation,
    { ...outcome, effect: 'unknown', ranToEnd: false, error: { code: 'stop_unconfirmed', message } },
    { ...earlier, closedAt: now(), isJobKnown: true },
  );
}

/**
 * Stops a remote job: sends `recovery.cancel.action`, again only if the last send had no effect, and runs the
 * `confirm` check. Until `settledAt` the target may still apply the original write, so this only asks to be
 * called again then. NaN means that the write could be applied at any time.
 */
export async function stopJob(doubt: Doubt, settledAt = 0): Promise<Unresolved | undefined> {
  const { step, operation } = doubt;
  const { cancel } = step.request.recovery;
  if (!cancel) return { why: 'It was cancelled.', isWorthRetrying: false };
  if (Date.now() < settledAt)
    return {
      why: 'It was cancelled, and its write may still land.',
      isWorthRetrying: true,
      retryAt: settledAt,
    };
  const result = doubt.recovery.isJobKnown ? operation.outcome.result : undefined;
  if (!doubt.recovery.cancelSentAt) {
    const requester = { owner: operation.tenant, signal: step.interrupted };
    const action = await fillActionWithinTime(requester, cancel.action, placeholderValuesOf(step, result));
    const arm = async (): Promise<void> => {
      await step.tickets.assertNotRevoked(operation.ticket);
      await doubt.record({ cancelSentAt: now() });
    };
    const { effect } = await performIsolated(step, { action, by: 'action', arm }, { sharesLoopback: true });
    if (effect === 'none') await doubt.record({ cancelSentAt: undefined });
  }
  const [confirmation] = await runChecks(step, [cancel.confirm], { result });
  // While the write may still be applied, a missing job proves nothing: the job may not have started yet.
  if (!confirmation?.passed || (Number.isNaN(settledAt) && expectsAbsence(cancel.confirm.expect))) {
    const saw = confirmation?.unavailable ?? `it found ${JSON.stringify(confirmation?.actual)}`;
    return {
      why: `It was cancelled, and recovery.cancel.confirm does not yet show it stopped: ${saw}`,
      isWorthRetrying: true,
    };
  }
  const message =
    'It was cancelled, and its job is confirmed stopped. Send a new operationId to run it again.';
  const stopped = { effect: 'partial', summary: 'Its job was stopped', ranToEnd: false } as const;
  await doubt.close(
    { ...stopped, result: operation.outcome.result, error: { code: 'cancelled', message } },
    'cancel',
  );
  return undefined;
}
