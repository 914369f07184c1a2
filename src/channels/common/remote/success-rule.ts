import { isSuccess } from '../../../request/expectations/compare.js';
import { answeredInDoubt, type Outcome } from '../../../shared/outcome.js';
import type { Destination } from '../../define-action.js';

/** Some targets report failure in a 2xx answer. The target's `success` setting recognises such answers. */
export async function applySuccessRule({ name, target }: Destination, outcome: Outcome): Promise<Outcome> {
  const success = target && 'success' in target ? target.success : undefined;
  if (!success || outcome.effect !== 'applied') return outcome;
  if (await isSuccess(name, success, outcome.result ?? {})) return outcome;
  const problem = "The answer does not meet the target's `success`";
  return answeredInDoubt(
    { ...outcome, summary: `${outcome.summary}, which is no success`, problem },
    {
      code: target?.kind === 'http' ? 'http_error' : 'tool_error',
      message: `${problem}. Read the result for the cause.`,
    },
  );
}
