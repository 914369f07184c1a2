import { setTimeout as sleep } from 'node:timers/promises';
import { needsOfAction } from '../../channels/actions.js';
import type { Network } from '../../egress/networks.js';
import { isFaultOfRoute, untriedOf } from '../../request/routing.js';
import { hasCode, WritError } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import {
  answerLost,
  cancelledBeforeStart,
  isDoubt,
  neverStarted,
  type Outcome,
  problemOf,
} from '../../shared/outcome.js';
import { oneLine } from '../../shared/text.js';
import { retryThroughOutage } from '../../stores/ledger/database/outage.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { isIn, UNANSWERED } from '../../stores/ledger/operations/states.js';
import type { NewWrite } from '../../stores/ledger/operations/writes.js';
import { actionWriteOf, assertNoIdenticalWriteInDoubt } from '../action-write.js';
import { type Attempt, perform, recover } from '../attempt.js';
import { failureOf } from '../checks/failure.js';
import { readLookup } from '../checks/lookup.js';
import { runChecks } from '../checks/run-checks.js';
import { checkGuestClaims, isStartDenied } from '../guest-claims.js';
import { joinEnvironment } from '../join-environment.js';
import { NO_NETWORK, reopenNetwork } from '../network.js';
import { openDoubt } from '../recovery/doubt.js';
import { markUnansweredWritesLost, withLostWrites } from '../recovery/lost-writes.js';
import { checkRefusal } from '../recovery/refusal.js';
import { remainingOf } from '../remaining.js';
import { reroute } from '../routing.js';
import { stdioTargetOf } from '../servers/target.js';
import type { Step } from '../step.js';

const FIRST_PAUSE_MS = 200;
const LONGEST_PAUSE_MS = 2000;
/** How long to retry a failing route when the capability has another automatic route to try. */
const RETRY_BEFORE_FALLBACK_MS = 1000;

/** Performs the action, or finds out how an earlier run of this step ended. This is safe to run again at any point. */
export async function execute(step: Step): Promise<void> {
  const { operation, request } = step;
  // An operation that was moved here has no sandbox yet, so the workflow goes back to `prepare`.
  if (remainingOf(operation, request).prepare) return;
  await runRounds(step);
  if (operation.routing) await reroute(step);
}

/** Tries the action until it has an outcome. Each try is a numbered round, which is claimed in the ledger first. */
async function runRounds(step: Step): Promise<void> {
  const { operations, transitions } = step.ledger;
  const { key } = step.operation;
  if (!isIn(step.operation, UNANSWERED)) return;
  if (step.operation.round > 0) await transitions.enter(key, 'execute');
  const began = Date.now();
  for (let latest: Operation = step.operation; isIn(latest, UNANSWERED); latest = await operations.get(key)) {
    const { round } = latest;
    if (latest.state !== 'pending') await takeOver(step, round, latest.recoveryToken);
    else if (await transitions.claim(key, round)) await tryRound(step, round + 1, Date.now() - began);
  }
}

/** Handles a round that an earlier run of this step started. A null token means that the round is safe to repeat. */
async function takeOver(step: Step, round: number, recoveryToken: Json): Promise<void> {
  const { request, operation, ledger } = step;
  let found: Outcome | 'never_sent' | undefined = recoveryToken === null ? 'never_sent' : undefined;
  // Do not reopen the network of a background process: the task that supervises it has done that.
  const network = async (): Promise<Network> =>
    step.backgroundOperations.has(operation.key) ? NO_NETWORK : reopenNetwork(step);
  await markUnansweredWritesLost(step);
  if ((needsOfAction(request).sandbox || stdioTargetOf(step, request)) && recoveryToken !== null)
    found = await recover(step, { ...attemptOf(step, round), network }, recoveryToken);
  if (found === 'never_sent' && (await isStartDenied(step))) found = undefined;
  if (found === 'never_sent') await ledger.transitions.retry(operation.key, round, recoveryToken);
  // Record the recovered outcome, or else a lost answer. No answer can still arrive: a host has one worker,
  // which runs an operation's steps one at a time, so the earlier sender has died or finished.
  else
    await recordOutcome(
      step,
      round,
      found ?? answerLost(request.actionType, 'its worker stopped before the answer was recorded'),
    );
}

async function tryRound(step: Step, round: number, triedForMs: number): Promise<void> {
  const { operation, ledger, fault, cancelled, interrupted } = step;
  await fault('execute.after-claim');
  const answered = await outcomeOfRound(step, round);
  await fault('execute.after-answer');
  // Only this process has the answer, so from here on the step waits out a ledger outage and does not fail.
  const outcome = await retryThroughOutage('Checking a refusal', () => checkRefusal(step, answered));
  const pauseMs = pauseBeforeRetry(step, outcome, triedForMs);
  if (pauseMs === undefined) return recordOutcome(step, round, outcome);
  await retryThroughOutage('Recording an outcome', () => ledger.transitions.retry(operation.key, round));
  step.progress(`Trying again: ${oneLine(problemOf(outcome), 200)}`);
  await sleep(pauseMs, undefined, { signal: AbortSignal.any([cancelled, interrupted]) }).catch(() => {});
  interrupted.throwIfAborted();
}

async function outcomeOfRound(step: Step, round: number): Promise<Outcome> {
  try {
    await checkBeforeStart(step, round);
    const write = await actionWriteOf(step);
    if (write) await assertNoIdenticalWriteInDoubt(step, write);
    return await perform(step, attemptOf(step, round, write));
  } catch (error) {
    // Rethrow if the action has started: it may have had an effect, and `takeOver` will find out on the
    // retry.
    const { state } = await step.ledger.operations.get(step.operation.key);
    if (!(error instanceof WritError) || hasCode(error, 'store_unavailable') || state !== 'pending')
      throw error;
    return neverStarted(error);
  }
}

/**
 * How long to wait before a retry, or undefined for no retry. Only a failure that provably had no effect is retried. If
 * the target sent Retry-After, retries may use all of timeoutMs.
 */
function pauseBeforeRetry(
  { request, timeouts, operation: { routing } }: Step,
  outcome: Outcome,
  triedForMs: number,
): number | undefined {
  const { isTransient, effect, retryAfterMs } = outcome;
  if (!isTransient || effect !== 'none') return undefined;
  const pauseMs = Math.max(
    retryAfterMs ?? 0,
    Math.min(Math.max(triedForMs / 2, FIRST_PAUSE_MS), LONGEST_PAUSE_MS),
  );
  const limitMs = Math.min(request.timeoutMs, retryAfterMs ? request.timeoutMs : timeouts.retryForMs);
  const canFallBack =
    routing && untriedOf(routing).some(({ kind }) => kind !== 'person') && isFaultOfRoute(outcome);
  return triedForMs + pauseMs < Math.min(limitMs, canFallBack ? RETRY_BEFORE_FALLBACK_MS : limitMs)
    ? pauseMs
    : undefined;
}

async function recordOutcome(step: Step, round: number, own: Outcome): Promise<void> {
  await retryThroughOutage('Recording an outcome', async () => {
    const outcome = await withLostWrites(step, await checkGuestClaims(step, own));
    if (isDoubt(outcome)) await openDoubt(step, round, outcome);
    else await step.ledger.transitions.recordOutcome(step.operation.key, round, outcome);
  });
  await step.fault('execute.after-record');
}

/** Checks the preconditions, and reads the lookup for a baseline: a lookup that already passes proves nothing later. */
async function checkBeforeStart(step: Step, round: number): Promise<void> {
  const { request, operation, ledger } = step;
  await assertMayStart(step);
  await joinEnvironment(step);
  const { lookup } = request.recovery;
  if (request.preconditions.length === 0 && !lookup) return;
  const preconditions =
    request.preconditions.length > 0 ? await runChecks(step, request.preconditions) : undefined;
  const failure = failureOf(preconditions ?? [], 'precondition_failed');
  const baseline = lookup && !failure ? (await readLookup(step, lookup)).reading : undefined;
  if (step.cancelled.aborted) throw cancelledBeforeStart();
  await ledger.transitions.recordReadsBeforeAction(operation.key, round, { preconditions, baseline });
  if (failure) throw new WritError(failure.code, failure.message);
}

/** Reads the ledger again, because the ticket may have been renewed or revoked since admission. */
async function assertMayStart({ ledger, tickets, operation }: Step): Promise<void> {
  const latest = await ledger.operations.get(operation.key);
  const { cancelRequestedAt, ticket, state } = latest;
  if (cancelRequestedAt) throw cancelledBeforeStart();
  // Expiry never stops work that is running, such as a transaction on its way to COMMIT.
  await (state === 'pending' ? tickets.assertMaySend(latest) : tickets.assertNotRevoked(ticket));
}

function attemptOf(step: Step, round: number, write?: NewWrite): Attempt {
  const { request, operation, ledger, fault } = step;
  return {
    action: request,
    by: 'action',
    round,
    sent: () => fault('execute.after-send'),
    // A readiness check may use the server's own protocol, as pg_isready does. That lets the check write,
    // which is harmless: the request that starts the environment may write there anyway.
    check: (checks) => runChecks(step, checks, { sharesLoopback: true }),
    async arm(recoveryToken) {
      // Start nothing during a shutdown: the command's proxy would close with this worker.
      step.interrupted.throwIfAborted();
      await assertMayStart(step);
      const sending = write && recoveryToken !== null ? { by: operation, write } : undefined;
      if (await ledger.transitions.start(operation.key, round, recoveryToken, sending))
        return recoveryToken === null ? undefined : fault('execute.after-arm');
      await assertMayStart(step);
      throw new Error(`Round ${round} was fenced by a later claim`);
    },
  };
}
