import type { Effect } from './effect.js';
import { type Failure, WritError } from './errors.js';
import type { JsonObject } from './json.js';
import type { EffectBasis, LostWrite, StreamName } from './observation.js';
import type { Usage } from './record.js';
import { countOf } from './text.js';

/** How an action ended, as its channel reports it. The evidence checks have not verified it. */
export interface Outcome {
  effect: Effect;
  /** Default: `observed` for an effect of none, and else `reported`. */
  basis?: EffectBasis;
  summary: string;
  /** False when the action was stopped or never began. Evidence is then not read. */
  ranToEnd: boolean;
  result?: JsonObject;
  error?: Failure;
  /** What went wrong, without the advice in `error.message`. Progress and recovery notes quote it. */
  problem?: string;
  usage?: Usage;
  /** A sandboxed process's output that the result points to, and that must be saved. */
  spooled?: { process: string; streams: StreamName[] };
  /** A target's answers that must be saved, as paths in the operation's spool (a folder on the host). */
  answers?: string[];
  /** Files in the spool that the Observation lists as artifacts, such as screenshots. */
  reports?: { path: string; spooled: string }[];
  /** The attempt had no effect, and another attempt may succeed. */
  isTransient?: boolean;
  /** Forbids a fallback to another route: no effect was seen, but there is no proof that none occurred. */
  isLastRoute?: boolean;
  /** The target's Retry-After. */
  retryAfterMs?: number;
  /** Set when the target answered a write with a failure. The operation ends with this error if the lookup shows no effect. */
  refusal?: Failure;
  /**
   * The action's own outcome, kept while one of its writes through the proxy has no clear answer. It is
   * restored if a retry of that write gets an answer.
   */
  ending?: Pick<Outcome, 'effect' | 'summary' | 'ranToEnd' | 'error'>;
}

/** Whether the action may have had its effect, and no answer will come. Reconciliation then takes over. */
export const isDoubt = ({ effect, ranToEnd }: Outcome): boolean => effect === 'unknown' && !ranToEnd;

/** What went wrong, in the shortest form that the outcome has. */
export const problemOf = ({ problem, error, summary }: Outcome): string =>
  problem ?? error?.message ?? summary;

export const hasOutput = ({ spooled, answers, reports }: Outcome): boolean =>
  Boolean(spooled?.streams.length || answers?.length || reports?.length);

/** The outcome of a write that got no clear answer. `cause` completes the sentence "It was sent, and …". */
export function answerLost(what: string, cause: string): Outcome {
  const problem = `It was sent, and ${cause}`;
  const message = `${problem}. It may have had its effect, so do not send it under a new operationId: wait, or use \`writ reconcile\` or \`writ resolve\`.`;
  return {
    effect: 'unknown',
    summary: `${what}: no clear answer`,
    ranToEnd: false,
    problem,
    error: { code: 'answer_lost', message },
  };
}

/**
 * The outcome of a write that the target answered with an error, such as a 500, that does not say whether
 * anything changed.
 */
export function answeredInDoubt(outcome: Outcome, refusal: Failure): Outcome {
  const message = `${refusal.message} It may have had its effect, so do not send it again: wait, or use \`writ reconcile\` or \`writ resolve\`.`;
  return { ...outcome, effect: 'unknown', ranToEnd: false, error: { ...refusal, message }, refusal };
}

/** The summary and error of an action while one of its writes through the proxy is in doubt. */
export function doubtOfWrite(
  summary: string,
  { method, url, cause }: LostWrite,
  answered = 0,
): Pick<Outcome, 'summary' | 'error'> {
  const others =
    answered > 0
      ? ` It also made ${countOf(answered, 'write')} that the target answered, so its effect may be partial even without this one.`
      : '';
  const message = `Its ${method} ${url} was sent, and ${cause}. That may have had its effect, so do not send it again: check the target, then use \`writ resolve\`.${others}`;
  return {
    summary: `${summary}; its ${method} ${url} got no clear answer`,
    error: { code: 'answer_lost', message },
  };
}

export function neverStarted(error: WritError): Outcome {
  return { effect: 'none', summary: 'Nothing ran', ranToEnd: false, error: error.failure };
}

export function cancelledBeforeStart(): WritError {
  return new WritError('cancelled', 'It was cancelled before it started. Send a new operationId to run it.');
}
