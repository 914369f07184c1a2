// The state machine of an operation. The usual path is:
//
//   pending → sent → answered → saved → finished → released → expired
//
// Where an operation runs (in the queue, or on a host) is separate: it can move in any unreleased state.

export const STATES = [
  /** Admitted. The action is not running, and no earlier attempt had an effect. */
  'pending',
  /** The action has begun, but only with work that is safe to repeat, such as a transaction before its COMMIT. */
  'started',
  /** The intent to do something irreversible is committed, so the action may have had its effect. */
  'sent',
  /** The outcome is recorded. That includes a failure or a cancel before the start. */
  'answered',
  /** The output and artifacts are stored too, so the sandbox may be destroyed. */
  'saved',
  /** The action may have had its effect, and no answer says whether it did. The outcome is provisional. */
  'in_doubt',
  /** In doubt, with the output and artifacts stored. */
  'in_doubt_saved',
  /** The final Observation and the receipt are written. */
  'finished',
  /** The host has cleaned up, so no step is left. */
  'released',
  /** Retention has removed the details. */
  'expired',
] as const;

export type State = (typeof STATES)[number];

/** Nothing irreversible has begun, so the operation can start again on any host. */
export const UNSENT = ['pending', 'started'] as const;
export const UNDER_WAY = ['started', 'sent'] as const;
export const UNANSWERED = ['pending', ...UNDER_WAY] as const;
export const IN_DOUBT = ['in_doubt', 'in_doubt_saved'] as const;
/** Unfinished, with an outcome that is final or provisional. */
export const CONCLUDING = ['answered', 'saved', ...IN_DOUBT] as const;
export const UNSAVED = [...UNANSWERED, 'answered', 'in_doubt'] as const;
export const UNFINISHED = [...UNANSWERED, ...CONCLUDING] as const;
export const UNRELEASED = [...UNFINISHED, 'finished'] as const;
export const RELEASED = ['released', 'expired'] as const;
export const FINISHED = ['finished', ...RELEASED] as const;

/** The next state, for each state in which an event is allowed. */
type NextStates = Partial<Record<State, State>>;

const move = (from: readonly State[], to: State): NextStates =>
  Object.fromEntries(from.map((state) => [state, to]));

const stay = (states: readonly State[]): NextStates =>
  Object.fromEntries(states.map((state) => [state, state]));

/**
 * Every allowed transition, by event. `compareAndSet` applies them, and nothing else changes a state. An action
 * never runs twice because `send` is allowed only from an unsent state. After a send, only `retry`, `reroute`
 * and `startOver` lead back to `pending`, and each needs proof that the attempt had no effect.
 */
export const TRANSITIONS = {
  claim: stay(['pending']),
  start: move(UNSENT, 'started'),
  send: move(UNSENT, 'sent'),
  answer: move(UNANSWERED, 'answered'),
  save: { answered: 'saved', in_doubt: 'in_doubt_saved' },
  finish: { saved: 'finished' },
  release: { finished: 'released' },
  expire: { released: 'expired' },

  // After proof that the attempt had no effect.
  retry: move(UNANSWERED, 'pending'),
  reroute: { answered: 'pending' },
  startOver: move(IN_DOUBT, 'pending'),

  // Into and out of doubt.
  loseAnswer: move(UNANSWERED, 'in_doubt'),
  doubtOutcome: { answered: 'in_doubt', saved: 'in_doubt_saved' },
  resend: stay(IN_DOUBT),
  resolve: { in_doubt: 'answered', in_doubt_saved: 'saved' },
  resolveWithOutput: move(IN_DOUBT, 'answered'),
  correct: stay(FINISHED),

  // Host failover, and the restore of a backup.
  requeue: move(UNSENT, 'pending'),
  loseSender: { sent: 'in_doubt' },
  restore: { ...move([...UNANSWERED, 'answered'], 'in_doubt'), ...stay(IN_DOUBT) },

  // These events record details, and keep the state.
  renewTicket: stay(['pending', ...IN_DOUBT]),
  updateUnanswered: stay(UNANSWERED),
  updateUnderWay: stay(UNDER_WAY),
  updateConcluding: stay(CONCLUDING),
  updateDoubt: stay(IN_DOUBT),
  updateUnfinished: stay(UNFINISHED),
  updateFinished: stay(['finished']),
  update: stay(STATES),
} as const satisfies Record<string, NextStates>;

export type OperationEvent = keyof typeof TRANSITIONS;

export function isIn<Subject extends { state: State }, Some extends State>(
  subject: Subject,
  states: readonly Some[],
): subject is Subject & { state: Some } {
  return (states as readonly State[]).includes(subject.state);
}
