import { opensEnvironment } from '../../request/persistent-environment.js';
import { doubtOfWrite, isDoubt, type Outcome } from '../../shared/outcome.js';
import type { Step } from '../step.js';

const hasNetwork = ({ request }: Step): boolean => request.environment.network.mode !== 'none';

/**
 * Marks the sandbox's unanswered writes as lost. Call this once the action's proxy has closed, or has died with an
 * earlier worker. A background process still has its proxy, so its writes are left alone.
 */
export async function markUnansweredWritesLost(step: Step): Promise<void> {
  const { ledger, operation, supervised } = step;
  if (hasNetwork(step) && !supervised.has(operation.key))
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
  const [lost] = (await step.ledger.operations.get(step.operation.key)).lostWrites ?? [];
  if (!lost) return outcome;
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

/**
 * The operation's outcome once the lookup has found the effect. If the worker sent the write, that is
 * `applied`. If a sandbox sent it, `applied` is combined with how the command ended. Undefined if several of
 * the sandbox's writes are in doubt, since one lookup cannot confirm them all.
 */
export async function outcomeAfterLookup(
  { ledger, operation, request }: Step,
  { ending, result, usage }: Outcome,
  applied: Outcome,
): Promise<Outcome | undefined> {
  if (!ending) return applied;
  const { lost, wasAnyHeldBack } = await ledger.writes.tallyOf(operation.key);
  if (lost > 1) return undefined;
  const resultAndUsage = { result: { ...result, ...applied.result }, usage };
  // A browser always stops at a lost write, and its lookup says whether the steps had done their work.
  if (request.actionType === 'browser') return { ...applied, ...resultAndUsage };
  if (!ending.ranToEnd) return { ...ending, ...resultAndUsage };
  if (!wasAnyHeldBack) return { ...applied, ...resultAndUsage };
  const message =
    'The lookup found its lost write, but its later writes to that target were not sent. Send those.';
  return {
    ...applied,
    ...resultAndUsage,
    effect: 'partial',
    ranToEnd: false,
    error: { code: 'egress_blocked', message },
  };
}
