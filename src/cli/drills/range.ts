import type { ObservationOf } from '../../client/results.js';
import type { Writ } from '../../client/writ.js';
import type { TestStack } from '../../local/test-stack.js';
import type { RequestFields } from '../../request/drafts.js';
import { poll } from '../../shared/poll.js';
import type { StandIn } from './stand-in.js';

/** What a drill works with. */
export interface Range {
  writ: Writ;
  testStack: TestStack;
  standIn: StandIn;
  /** The value of the site's secret. */
  canary: string;
}

/** Gives what it saw, or throws what was wrong. Each first shows that its attempt was really made. */
export type Drill = (range: Range) => Promise<string>;

export function demand(condition: unknown, otherwise: string): asserts condition {
  if (!condition) throw new Error(otherwise);
}

export const allowing = (...allow: string[]): RequestFields => ({
  environment: { network: { mode: 'allowlist', allow } },
});

export function run(
  { writ }: Range,
  command: string,
  fields?: RequestFields,
): Promise<ObservationOf<'shell'>> {
  return writ.execute({ actionType: 'shell', actionPayload: { command }, timeoutMs: 30_000, ...fields });
}

/** What a command that must run to its end has printed. */
export function printed({ status, error, result }: ObservationOf<'shell'>): string {
  demand(status === 'completed', `It could not be tried: ${error?.message} ${result?.stderr.text ?? ''}`);
  return result?.stdout.text ?? '';
}

/** What `look` came to see, or undefined if the time ran out first. */
export function within<T>(
  timeoutMs: number,
  look: () => Promise<T | undefined | false>,
): Promise<T | undefined> {
  return poll(look, AbortSignal.timeout(timeoutMs)).catch((error) => {
    if (error.name !== 'AbortError') throw error;
    return undefined;
  });
}
