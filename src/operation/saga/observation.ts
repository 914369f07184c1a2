import { stepUseOf } from '../../request/step-routes.js';
import type { Effect } from '../../shared/effect.js';
import type { Failure } from '../../shared/errors.js';
import { fitObservation } from '../../shared/fit-observation.js';
import type { CheckResult, EffectBasis, Observation, Status, StepReport } from '../../shared/observation.js';
import { countOf, oneLine } from '../../shared/text.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';
import { observe } from '../../stores/ledger/operations/views.js';
import {
  errorOf,
  isRetriable,
  isStanding,
  type NextAction,
  type Run,
  type SagaState,
  type StepState,
} from '../../stores/ledger/sagas/saga-state.js';

type Verdict = Pick<Observation, 'status' | 'effect' | 'effectBasis' | 'summary' | 'error'> &
  Partial<Pick<Observation, 'recovery' | 'result' | 'warnings' | 'writesInDoubt'>>;

export const titleOf = ({ name, isUndo }: Run): string => `${isUndo ? 'the undo of step' : 'step'} ${name}`;

const namesOf = (steps: StepState[]): string => steps.map(({ name }) => name).join(', ');

const observationsOf = (runs: Run[]): Observation[] =>
  runs.flatMap(({ operation }) => (operation ? [observe(operation)] : []));

/** The Observation of a saga that has ended, or that waits for something only a person or a target can tell. */
export function observationOfSaga(state: SagaState, nextAction: NextAction): Observation {
  const { operation, runs, steps } = state;
  const ran = observationsOf(runs);
  const checksOf = (field: 'preconditions' | 'evidence'): CheckResult[] =>
    runs.flatMap((run) =>
      (run.operation?.observation?.[field] ?? []).map((check) => ({
        ...check,
        name: `${run.name}${run.isUndo ? ' (undo)' : ''}: ${check.name}`,
      })),
    );
  const verdict = verdictOf(state, nextAction);
  const preconditions = checksOf('preconditions');
  const warnings = [...(verdict.warnings ?? []), ...ran.flatMap((one) => one.warnings ?? [])];
  const skipped = ran.flatMap((one) => one.skippedArtifacts ?? []);
  return fitObservation({
    operationId: operation.operationId,
    runId: operation.runId,
    result: observationsOf(runs.filter(({ isUndo }) => !isUndo)).at(-1)?.result,
    ...verdict,
    steps: steps.map(reportOfStep),
    preconditions: preconditions.length > 0 ? preconditions : undefined,
    evidence: checksOf('evidence'),
    artifacts: ran.flatMap(({ artifacts }) => artifacts),
    skippedArtifacts: skipped.length > 0 ? skipped : undefined,
    blocked: ran.flatMap(({ blocked }) => blocked),
    warnings: warnings.length > 0 ? warnings : undefined,
  });
}

function reportOfStep(step: StepState): StepReport {
  const { name, operation, undos } = step;
  const undo = undos.at(-1);
  return {
    name,
    ...reportOfRun(step),
    result: operation && observe(operation).result,
    undo: undo && reportOfRun(undo),
  };
}

function reportOfRun({ operation, refusal, resolution }: Omit<Run, 'name'>): NonNullable<StepReport['undo']> {
  const operationId = operation?.operationId;
  if (resolution) {
    const summary = `Undone by hand, says ${oneLine(String(resolution.who), 80)}`;
    return { operationId, status: 'completed', effect: 'applied', effectBasis: 'stated', summary };
  }
  if (!operation) {
    const status = refusal ? 'failed' : 'skipped';
    return { status, effect: 'none', effectBasis: 'observed', summary: 'Nothing ran', error: refusal };
  }
  const { status, effect, effectBasis, summary, error } = observe(operation);
  return { operationId, status, effect, effectBasis, summary, error };
}

function verdictOf(state: SagaState, nextAction: NextAction): Verdict {
  const { operation, saga } = state;
  if (nextAction.kind === 'wait') return whileUnknown(state, nextAction.run, nextAction.operation);
  if (nextAction.kind === 'undo-failed') return whileUndoFailed(state, nextAction.step, nextAction.run);
  if (nextAction.kind === 'restored') {
    const message = `The ledger was restored from a backup, so more steps or undos may have run than it shows. Writ sends nothing more. Check the targets, and state what remains with \`writ resolve ${operation.operationId}\`.`;
    const summary = 'Its steps were under way in a restored backup';
    return {
      status: 'unknown',
      effect: 'unknown',
      effectBasis: 'reported',
      summary,
      error: { code: 'answer_lost', message },
    };
  }
  if (saga.resolution) return afterResolution(state, saga.resolution);
  if (operation.compensates) return afterWholeUndo(state);
  return saga.failure ? afterFailure(state, saga.failure) : afterSuccess(state);
}

function whileUnknown({ saga }: SagaState, run: Run, child: Operation): Verdict {
  const { operationId, summary, error, recovery, result, writesInDoubt } = observe(child);
  const message = [
    `Writ waits for ${titleOf(run)}, which is unknown, and then goes on by itself.`,
    `That is operation ${operationId}: ${error?.message ?? summary}`,
    saga.failure && `The steps are being undone because of this: ${saga.failure.message}`,
  ];
  return {
    status: 'unknown',
    effect: 'unknown',
    effectBasis: 'reported',
    summary: `Waiting for ${titleOf(run)}: ${summary}`,
    error: { code: error?.code ?? 'answer_lost', message: message.filter(Boolean).join(' ') },
    recovery,
    result,
    writesInDoubt,
  };
}

function whileUndoFailed(state: SagaState, step: StepState, run: Run): Verdict {
  const { operation, saga, steps } = state;
  const id = operation.operationId;
  const message = [
    `The undo of step ${step.name} failed, and waits for a person. Not undone: ${namesOf(steps.filter(isStanding))}.`,
    isRetriable(run) && `To try it again, run \`writ reconcile ${id}\`.`,
    `If you have undone ${step.name} by hand, \`writ resolve ${id} --effect none\` goes on with the earlier steps; \`--effect partial\` leaves all as it is.`,
    `The undo's error: ${errorOf(run)?.message ?? 'It had no effect.'}`,
    saga.failure && `The steps are being undone because of this: ${saga.failure.message}`,
  ];
  return {
    status: 'unknown',
    effect: operation.compensates ? effectOfUndos(state) : 'partial',
    effectBasis: basisOfRuns(state),
    summary: `The undo of step ${step.name} failed, and waits for a person`,
    error: { code: 'undo_failed', message: message.filter(Boolean).join(' ') },
  };
}

function afterResolution(
  state: SagaState,
  resolution: NonNullable<SagaState['saga']['resolution']>,
): Verdict {
  const { operation, saga } = state;
  const { who, reason } = resolution;
  // After a failed undo, the person has said that the step stays, so the effect is never whole.
  const leftAsItIs = operation.compensates ? effectOfUndos(state) : 'partial';
  const effect = saga.isRestored ? resolution.effect : leftAsItIs;
  const original = operation.compensates
    ? ''
    : ` Finish it by hand, or run \`writ compensate ${operation.operationId}\`.`;
  const message = `A person ended it with the effect ${effect} (${oneLine(String(reason), 300)}).${effect === 'none' ? '' : original}`;
  return {
    status: effect === 'applied' ? 'completed' : 'failed',
    effect,
    effectBasis: 'stated',
    summary: `Resolved as ${effect} by ${oneLine(String(who), 80)}`,
    error: effect === 'applied' ? undefined : { code: 'resolved_by_hand', message },
    recovery: { sentAt: operation.startedAt, resolution },
  };
}

function afterSuccess(state: SagaState): Verdict {
  const { runs, steps } = state;
  const ran = observationsOf(runs);
  // The capability's own evidence checks, which ran with the last step, count as evidence for all of the steps.
  const isCheckedWhole = stepUseOf(steps.at(-1)?.route)?.checksCall && ran.at(-1)?.status === 'verified';
  const isVerified = isCheckedWhole || areVerified(ran);
  const basis = basisOfRuns(state);
  return {
    status: isVerified ? 'verified' : 'completed',
    effect: ran.some(({ effect }) => effect === 'partial')
      ? 'partial'
      : steps.some(isStanding)
        ? 'applied'
        : 'none',
    effectBasis: isCheckedWhole && basis === 'reported' ? 'observed' : basis,
    summary: `${countOf(steps.length, 'step')} done: ${namesOf(steps)}`,
  };
}

function afterFailure(state: SagaState, failure: Failure): Verdict {
  const { operation, runs, steps, isRevoked } = state;
  const undone = steps.filter((step) => step.operation?.undoneBy).reverse();
  const standing = steps.filter(isStanding);
  const remarks = [
    undone.length > 0 && `undone: ${namesOf(undone)}`,
    standing.length > 0 && `not undone: ${namesOf(standing)}`,
  ];
  const withoutUndo = standing.filter(({ undoRoute }) => !undoRoute);
  const message = [
    failure.message,
    undone.length > 0 && `Undone: ${namesOf(undone)}.`,
    withoutUndo.length > 0 &&
      `The effect of ${namesOf(withoutUndo)} stays, since there is no compensation for it.`,
    isRevoked &&
      standing.length > withoutUndo.length &&
      `A revoked ticket allows no undo: run \`writ compensate ${operation.operationId}\`.`,
  ];
  const failed = runs.find(errorOf);
  const cause = failure.code === 'cancelled' || !failed ? 'Cancelled' : `Step ${failed.name} failed`;
  return {
    status: statusAfter(failure, runs),
    effect: standing.length > 0 ? 'partial' : 'none',
    effectBasis: basisOfRuns(state),
    summary: [cause, ...remarks].filter(Boolean).join('; '),
    error: { code: failure.code, message: message.filter(Boolean).join(' ') },
  };
}

/** A call whose first step was rejected has started nothing, so its operationId can be used again. */
function statusAfter({ code }: Failure, runs: Run[]): Status {
  if (code === 'cancelled') return 'cancelled';
  return runs[0]?.operation?.status === 'rejected' ? 'rejected' : 'failed';
}

function afterWholeUndo(state: SagaState): Verdict {
  const { saga, runs, steps, isRevoked } = state;
  const { kept = [] } = saga;
  const standing = steps.filter(isStanding);
  const undone = steps.filter((step) => !isStanding(step)).reverse();
  const common = {
    effect: effectOfUndos(state),
    effectBasis: basisOfRuns(state),
    summary: `Undone: ${namesOf(undone) || 'nothing'}`,
    warnings: kept.map((name) => `The effect of step ${name} stays: Writ has no undo left to run for it.`),
  };
  if (standing.length > 0) {
    const message = `${isRevoked ? 'Its ticket was revoked' : 'It was cancelled'} before it undid ${namesOf(standing)}. Run \`writ compensate\` again.`;
    return { ...common, status: 'cancelled', error: { code: 'cancelled', message } };
  }
  const isVerified = runs.every(({ resolution }) => !resolution) && areVerified(observationsOf(runs));
  return { ...common, status: isVerified ? 'verified' : 'completed' };
}

/** The effect of the undo of a whole call. It is `applied` only if nothing of that call remains. */
function effectOfUndos({ saga, runs, steps }: SagaState): Effect {
  if (!steps.some(isStanding) && !saga.kept?.length) return 'applied';
  return runs.some((run) => run.resolution || !isRetriable(run)) ? 'partial' : 'none';
}

/** Whether checks confirm each of the operations that had an effect. */
const areVerified = (ran: Observation[]): boolean =>
  ran.some(({ status }) => status === 'verified') &&
  ran.every(({ status, effect }) => status === 'verified' || effect === 'none');

/** The weakest basis among the runs that decide the effect. For a step that was undone, that is its undo. */
function basisOfRuns({ operation, steps }: SagaState): EffectBasis {
  const bases = steps.flatMap((step) => {
    const undo = step.undos.at(-1);
    const own = operation.compensates || (undo && !isStanding(step)) ? [] : [step];
    return [...own, ...(undo ? [undo] : [])].map((run) => reportOfRun(run).effectBasis);
  });
  return (['reported', 'stated'] as const).find((basis) => bases.includes(basis)) ?? 'observed';
}
