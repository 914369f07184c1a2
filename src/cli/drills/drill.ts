import type { ObservationOf } from '../../client/results.js';
import type { Writ } from '../../client/writ.js';
import type { TestStack } from '../../local/test-stack.js';
import type { RequestFields } from '../../request/drafts.js';
import { poll } from '../../shared/poll.js';
import type { MockServer } from './mock-server.js';

export interface DrillContext {
  writ: Writ;
  testStack: TestStack;
  mockServer: MockServer;
  /** The value of the mock site's secret, which must never appear in output. */
  canary: string;
}

/**
 * A drill attempts something that Writ must prevent. It returns a summary if Writ did, and throws otherwise.
 * Each drill also checks that its attempt was really made, so that it cannot pass by accident.
 */
export type Drill = (context: DrillContext) => Promise<string>;

/** Fails the drill with the message `otherwise` unless the condition holds. */
export function ensure(condition: unknown, otherwise: string): asserts condition {
  if (!condition) throw new Error(otherwise);
}

/** The request fields that give a sandbox these network rules, such as `site:read`. */
export const allowing = (...allow: string[]): RequestFields => ({
  environment: { network: { mode: 'allowlist', allow } },
});

export function run(
  { writ }: DrillContext,
  command: string,
  fields?: RequestFields,
): Promise<ObservationOf<'shell'>> {
  return writ.execute({ actionType: 'shell', actionPayload: { command }, timeoutMs: 30_000, ...fields });
}

/** The stdout of a command that must have completed. */
export function stdoutOf({ status, error, result }: ObservationOf<'shell'>): string {
  ensure(
    status === 'completed' && result,
    `It could not be tried: ${error?.message} ${result?.stderr.text ?? ''}`,
  );
  return result.stdout.text;
}

/** Polls `check` until it returns a value, and returns that, or undefined on timeout. */
export function pollWithin<T>(
  timeoutMs: number,
  check: () => Promise<T | undefined | false>,
): Promise<T | undefined> {
  return poll(check, AbortSignal.timeout(timeoutMs)).catch((error) => {
    if (error.name !== 'AbortError') throw error;
    return undefined;
  });
}
