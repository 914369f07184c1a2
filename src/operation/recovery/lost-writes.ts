import { opensEnvironment } from '../../request/persistent-environment.js';
import { answeredInDoubt, doubtOfWrite, isDoubt, type Outcome, problemOf } from '../../shared/outcome.js';
import { countOf } from '../../shared/text.js';
import { stdioTargetOf } from '../servers/target.js';
import type { Step } from '../step.js';

const hasNetwork = (step: Step): boolean =>
  step.request.environment.network.mode !== 'none' ||
  Boolean(stdioTargetOf(step, step.request)?.mcp.allow.length);

/**
 * Marks the sandbox's unanswered writes as lost. Call this once the action's proxy has closed, or has died with an
 * earlier worker. A background process still has its proxy, so its writes are left alone.
 */
export async function markUnansweredWritesLost(step: Step): Promise<void> {
  const { ledger, operation, backgroundOperations } = step;
  if (hasNetwork(step) && !backgroundOperations.has(operation.key))
    await ledger.writes.markUnansweredLost(operation.key);
}

/**
 * Puts the outcome in doubt if a write from the sandbox got no clear answer, whatever the command's exit
 * code. The command's own outcome is kept in `ending`.
 */
export async function withLostWrites(step: Step, outcome: Outcome): Promise<Outcome> {
  if (!hasNetwork(step)) return outcome;
  await markUnansweredWritesLost(step);
  // A lost write by an environment's `start` command does not put the create, resume or fork in doubt. The
  // Observation still shows the write, as it does for any background process.
  if (isDoubt(outcome) || opensEnvironment(step.request)) return outcome;
  const { lostWrites: [lost] = [], state } = await step.ledger.operations.get(step.operation.key);
  if (!lost) return state === 'sent' ? withAcceptedWrites(step, outcome) : outcome;
  const { effect, summary, ranToEnd, error } = outcome;
  const { answered } = await step.ledger.writes.tallyOf(step.operation.key);
  return {
    ...outcome,
    ...doubtOfWrite(summary, lost, answered),
    effect: 'unknown',
    ranToEnd: false,
    ending: { effect, summary, ranToEnd, error },
  };
}

/** How many writes a stdio target's server has sent for this operation that their targets accepted. */
export async function countAcceptedWritesOfServer(step: Step): Promise<number> {
  if (!stdioTargetOf(step, step.request)) return 0;
  return (await step.ledger.writes.tallyOf(step.operation.key)).answered;
}

/** Puts a stdio server's refusal in doubt if the proxy saw the server write before it refused. */
async function withAcceptedWrites(step: Step, outcome: Outcome): Promise<Outcome> {
  const { request } = step;
  // A tool with the hint may search with a POST, which the proxy counts as a write.
  const isHinted = request.actionType === 'mcp' && request.actionPayload.readOnlyHint;
  if (outcome.effect !== 'none' || !outcome.error || isHinted) return outcome;
  const accepted = await countAcceptedWritesOfServer(step);
  if (accepted === 0) return outcome;
  const problem = `${problemOf(outcome)}, after ${countOf(accepted, 'write')} that a target accepted`;
  return answeredInDoubt(
    { ...outcome, basis: undefined, problem },
    { code: outcome.error.code, message: `${problem}.` },
  );
}

/**
 * The operation's outcome after a lookup has found the write. If a sandbox sent the write, the outcome also
 * depends on how the command ended. Undefined if several writes are in doubt, since one lookup cannot confirm
 * them all.
 */
export async function outcomeAfterLookup(
  { ledger, operation, request }: Step,
  { ending: commandOutcome, result, usage }: Outcome,
  lookupOutcome: Outcome,
): Promise<Outcome | undefined> {
  if (!commandOutcome) return lookupOutcome;
  const { lost, hasBlockedLaterWrites } = await ledger.writes.tallyOf(operation.key);
  if (lost > 1) return undefined;
  const resultAndUsage = { result: { ...result, ...lookupOutcome.result }, usage };
  // A browser action always stops at a lost write, so its `ranToEnd` says nothing. The lookup alone decides.
  if (request.actionType === 'browser') return { ...lookupOutcome, ...resultAndUsage };
  if (!commandOutcome.ranToEnd) {
    const effect = commandOutcome.effect === 'none' ? 'partial' : commandOutcome.effect;
    return { ...commandOutcome, ...resultAndUsage, effect };
  }
  if (!hasBlockedLaterWrites) return { ...lookupOutcome, ...resultAndUsage };
  const message =
    'The lookup found the write whose answer was lost, but Writ blocked the later writes to that target. Send only those, in a new operation.';
  return {
    ...lookupOutcome,
    ...resultAndUsage,
    effect: 'partial',
    ranToEnd: false,
    error: { code: 'egress_blocked', message },
  };
}
