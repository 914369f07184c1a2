import { opensEnvironment } from '../../shared/lasting.js';
import { doubtOfWrite, isDoubt, type Outcome } from '../../shared/outcome.js';
import type { Step } from '../step.js';

const hasNetwork = ({ request }: Step): boolean => request.environment.network.mode !== 'none';

/** Call when the action's proxy is closed, or went with an earlier worker. A background process keeps its own. */
export async function giveUpUnanswered(step: Step): Promise<void> {
  const { ledger, operation, residents } = step;
  if (hasNetwork(step) && !residents.has(operation.key))
    await ledger.writes.markUnansweredLost(operation.key);
}

/** A command that ends with a write in doubt is in doubt too, whatever its exit code. */
export async function withLostWrites(step: Step, outcome: Outcome): Promise<Outcome> {
  if (!hasNetwork(step)) return outcome;
  await giveUpUnanswered(step);
  // A new environment must open all the same. Its Observation shows the doubt, as for any background process.
  if (isDoubt(outcome) || opensEnvironment(step.request)) return outcome;
  const [lost] = (await step.ledger.operations.get(step.operation.key)).lostWrites ?? [];
  if (!lost) return outcome;
  const { effect, summary, ranToEnd, error } = outcome;
  return {
    ...outcome,
    ...doubtOfWrite(summary, lost),
    effect: 'unknown',
    ranToEnd: false,
    ending: { effect, summary, ranToEnd, error },
  };
}
