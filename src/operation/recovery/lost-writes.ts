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

/** A command that ends with a write in doubt is in doubt too, whatever its exit code. */
export async function withLostWrites(step: Step, outcome: Outcome): Promise<Outcome> {
  if (!hasNetwork(step)) return outcome;
  await markUnansweredWritesLost(step);
  // A new environment still opens. Its Observation shows the lost write, as it does for any background process.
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
 * The outcome after the lookup has found the effect. That is the `applied` argument, unless the doubt is about a write
 * that a sandbox lost. Undefined if the sandbox lost several writes, since one lookup cannot confirm them all.
 */
export async function afterLookup(
  { ledger, operation, request }: Step,
  { ending, result, usage }: Outcome,
  applied: Outcome,
): Promise<Outcome | undefined> {
  if (!ending) return applied;
  const { lost, wasAnyHeldBack } = await ledger.writes.tallyOf(operation.key);
  if (lost > 1) return undefined;
  const own = { result: { ...result, ...applied.result }, usage };
  // A browser always stops at a lost write, and its lookup says whether the steps had done their work.
  if (request.actionType === 'browser') return { ...applied, ...own };
  if (!ending.ranToEnd) return { ...ending, ...own };
  if (!wasAnyHeldBack) return { ...applied, ...own };
  const message =
    'The lookup found its lost write, but its later writes to that target were not sent. Send those.';
  return {
    ...applied,
    ...own,
    effect: 'partial',
    ranToEnd: false,
    error: { code: 'egress_blocked', message },
  };
}
