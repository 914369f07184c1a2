import type { Failure } from '../../shared/errors.js';
import type { CheckResult } from '../../shared/observation.js';
import { shorten } from '../../shared/text.js';

/** The failure that a list of check results amounts to. A failed check takes priority over an unreadable check. */
export function failureOf(
  results: CheckResult[],
  code: 'precondition_failed' | 'evidence_failed',
): Failure | undefined {
  const failed = results.find((check) => !check.passed && !check.unavailable);
  if (failed) {
    const saw = `expected ${JSON.stringify(failed.expected)}, found ${JSON.stringify(failed.actual)}`;
    return {
      code,
      message: `Check "${failed.name}" failed: ${shorten(saw, 600)}. Fix the cause and send a new operation.`,
    };
  }
  const unread = results.find((check) => !check.passed);
  return (
    unread && {
      code: 'evidence_unavailable',
      message: `Check "${unread.name}" could not be read. ${unread.unavailable}`,
    }
  );
}
