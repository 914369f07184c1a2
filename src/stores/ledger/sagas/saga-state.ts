import type { StepUse } from '../../../request/request.js';
import { stepUseOf } from '../../../request/step-routes.js';
import type { Failure } from '../../../shared/errors.js';
import type { Json, JsonObject } from '../../../shared/json.js';
import type { Resolution } from '../../../shared/recovery.js';
import type { Operation, Saga, SagaRun } from '../operations/operation.js';
import { FINISHED, isIn } from '../operations/states.js';

// A saga is an operation that runs a capability's steps, and undoes them after a failure. The undo of a whole
// call is a saga too, with only undos. What a saga does next follows from the ledger alone, by `nextActionOf`.

export type Run = SagaRun & { operation?: Operation };

export interface StepState {
  name: string;
  /** Absent in the undo of a whole call. */
  route?: JsonObject;
  /** Absent if the step has no compensation. */
  undoRoute?: JsonObject;
  /** The step's own operation, once it has begun. */
  operation?: Operation;
  refusal?: Failure;
  /** This saga's attempts to undo the step, oldest first. */
  undos: Run[];
}

export interface SagaState {
  operation: Operation;
  saga: Saga;
  runs: Run[];
  steps: StepState[];
  isRevoked: boolean;
}

export type NextAction =
  | { kind: 'step' | 'undo'; step: StepState; route: JsonObject }
  /** A step or an undo is running, or unknown. */
  | { kind: 'wait'; run: Run; operation: Operation }
  /** The steps stop here, and the undos begin. */
  | { kind: 'fail'; failure: Failure }
  | { kind: 'undo-failed'; step: StepState; run: Run }
  | { kind: 'restored' }
  | { kind: 'end' };

/** Groups a saga's routes and runs by step. `undone` has the steps that the undo of a whole call is for. */
export function stepsOf(routes: JsonObject[], runs: Run[], undone: Operation[]): StepState[] {
  const uses = routes.map((route) => ({ route, ...(stepUseOf(route) as StepUse) }));
  return [...new Set(uses.map(({ name }) => name))].map((name) => {
    const undo = uses.find((use) => use.name === name && use.isUndo);
    const own = runs.find((run) => run.name === name && !run.isUndo);
    return {
      name,
      route: uses.find((use) => use.name === name && !use.isUndo)?.route,
      undoRoute: undo?.route,
      operation: own?.operation ?? undone.find(({ key }) => key === undo?.undoes),
      refusal: own?.refusal,
      undos: runs.filter((run) => run.name === name && run.isUndo),
    };
  });
}

/** The results of the steps that have one, by name. */
export const resultsOf = (steps: StepState[]): Record<string, Json | undefined> =>
  Object.fromEntries(steps.map(({ name, operation }) => [name, operation?.outcome?.result]));

/** Whether the step had an effect, or may have had one, that has not been undone. */
export const isStanding = ({ operation }: StepState): boolean =>
  operation !== undefined && operation.effect !== 'none' && operation.undoneBy === undefined;

export const errorOf = ({ operation, refusal }: Pick<Run, 'operation' | 'refusal'>): Failure | undefined =>
  refusal ?? operation?.observation?.error;

/** Whether a failed undo may be sent again: only if it was never admitted, or had no effect. */
export const isRetriable = ({ operation }: Run): boolean => !operation || operation.effect === 'none';

/** Whether a person has resolved the saga, or one of its steps or undos, in these very words. */
export function hasHadResolution(
  { saga, runs }: SagaState,
  { effect, reason }: Pick<Resolution, 'effect' | 'reason'>,
): boolean {
  const ofRuns = runs.map((run) => run.resolution ?? run.operation?.recovery?.resolution);
  return [saga.resolution, ...ofRuns].some((one) => one?.effect === effect && one.reason === reason);
}

const isSettled = (operation: Operation): boolean => isIn(operation, FINISHED) && !operation.lostWrites;

export function nextActionOf(state: SagaState): NextAction {
  const { operation, saga, runs } = state;
  const open = runs.find((run) => run.operation && !isSettled(run.operation));
  if (open?.operation) return { kind: 'wait', run: open, operation: open.operation };
  if (saga.resolution) return { kind: 'end' };
  if (saga.isRestored) return { kind: 'restored' };
  return saga.failure || operation.compensates ? nextUndoOf(state) : nextStepOf(state);
}

function nextStepOf({ operation, runs, steps, isRevoked }: SagaState): NextAction {
  const failed = runs.find(errorOf);
  const error = failed && errorOf(failed);
  const step = steps[runs.length];
  if (!error && !step) return { kind: 'end' };
  // A revoked ticket also keeps a step from reading its evidence.
  const wasStopped =
    !error ||
    error.code === 'cancelled' ||
    (isRevoked && ['ticket_revoked', 'evidence_unavailable'].includes(error.code));
  if (operation.cancelRequestedAt && wasStopped) {
    const where = failed ? `during step ${failed.name}` : `before step ${step?.name}`;
    const message = `${isRevoked ? 'Its ticket was revoked' : 'It was cancelled'} ${where}.`;
    return { kind: 'fail', failure: { code: 'cancelled', message } };
  }
  if (error) return { kind: 'fail', failure: { ...error, message: `Step ${failed.name}: ${error.message}` } };
  return step?.route ? { kind: 'step', step, route: step.route } : { kind: 'end' };
}

function nextUndoOf({ operation, steps, isRevoked }: SagaState): NextAction {
  const step = steps.findLast((one) => one.undoRoute && isStanding(one));
  // A cancel of a call starts its undos, so only a cancel of `writ compensate` stops them.
  const isStopped = isRevoked || (operation.compensates && operation.cancelRequestedAt);
  if (!step?.undoRoute || isStopped) return { kind: 'end' };
  const run = step.undos.at(-1);
  if (run && !(run.isRetried && isRetriable(run))) return { kind: 'undo-failed', step, run };
  return { kind: 'undo', step, route: step.undoRoute };
}
