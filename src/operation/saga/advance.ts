import type { Observation } from '../../shared/observation.js';
import type { OperationReference } from '../../shared/temporal-names.js';
import { summaryOf } from '../../shared/workflow-summary.js';
import { now } from '../../stores/ledger/database/tables.js';
import { isInReconciliation } from '../../stores/ledger/operations/operation.js';
import { FINISHED, isIn, UNANSWERED } from '../../stores/ledger/operations/states.js';
import { observe } from '../../stores/ledger/operations/views.js';
import { type NextAction, nextActionOf, type SagaState } from '../../stores/ledger/sagas/saga-state.js';
import type { ControlDependencies } from '../dependencies.js';
import type { Description } from '../describe.js';
import { signReceipt } from '../steps/settle.js';
import { beginRun } from './begin-run.js';
import { observationOfSaga } from './observation.js';

/** What the `saga` workflow waits for: the operation of a step or an undo, or else a person. */
export interface Awaited {
  child?: OperationReference & {
    workflowId: string;
    /** The summary of the child's workflow, for the Temporal UI. */
    summary: string;
    /** Whether the child's own workflow runs it. If not, it has ended or is with `reconciliation`. */
    needsWorkflow: boolean;
    isCancelled: boolean;
  };
  description?: Description;
}

/** Begins the next step, or finds the one that is under way. Undefined once all are done, or one has failed. */
export const nextStep = (deps: ControlDependencies, key: string): Promise<Awaited | undefined> =>
  advance(deps, key, ({ operation, saga }) => !saga.failure && !operation.compensates);

/** Begins the next undo, or finds the one that is under way. Undefined once nothing is left to undo. */
export const nextUndo = (deps: ControlDependencies, key: string): Promise<Awaited | undefined> =>
  advance(deps, key, () => true);

/** Advances the saga until it has to wait, or until `goesOn` is false. Safe to run twice at once. */
async function advance(
  deps: ControlDependencies,
  key: string,
  goesOn: (state: SagaState) => boolean,
): Promise<Awaited | undefined> {
  const { operations, sagas, transitions } = deps.ledger;
  for (;;) {
    const operation = await operations.get(key);
    if (!isIn(operation, UNANSWERED)) return undefined;
    const state = await sagas.stateOf(operation);
    if (!goesOn(state)) return undefined;
    const nextAction = nextActionOf(state);
    if (nextAction.kind === 'step' || nextAction.kind === 'undo') await beginRun(deps, state, nextAction);
    else if (nextAction.kind === 'fail') await sagas.update(state, { failure: nextAction.failure });
    else if (nextAction.kind !== 'end') return report(deps, state, nextAction);
    else {
      const { effect, summary, error } = observationOfSaga(state, nextAction);
      await transitions.recordOutcome(key, operation.round, { effect, summary, error, ranToEnd: true });
    }
  }
}

/** Shows callers `unknown` unless the saga waits for a step or an undo that is simply running. */
async function report(
  { ledger: { sagas, operations } }: ControlDependencies,
  state: SagaState,
  nextAction: NextAction,
): Promise<Awaited> {
  const { operation } = state;
  const child = nextAction.kind === 'wait' ? nextAction.operation : undefined;
  if (!child || observe(child).status !== 'running')
    await sagas.declareUnknown(operation, observationOfSaga(state, nextAction));
  else if (operation.status === 'unknown') await sagas.retractUnknown(operation.key);
  if (nextAction.kind !== 'wait') return {};
  const { key, host, operationId, workflowId, workflowIdPrefix, cancelRequestedAt } = nextAction.operation;
  const needsWorkflow = !isIn(nextAction.operation, FINISHED) && !isInReconciliation(nextAction.operation);
  const isCancelled = cancelRequestedAt !== undefined;
  const summary = summaryOf(operationId, await operations.actionOf(nextAction.operation));
  return { child: { key, host, workflowId, workflowIdPrefix, summary, needsWorkflow, isCancelled } };
}

/** Writes the saga's final Observation and its receipt, once. A saga has no sandbox, so this also releases it. */
export async function settleSaga(deps: ControlDependencies, key: string): Promise<Observation> {
  const { operations, sagas, transitions } = deps.ledger;
  const operation = await operations.get(key);
  if (!isIn(operation, FINISHED)) {
    const observation = observationOfSaga(await sagas.stateOf(operation), { kind: 'end' });
    await transitions.markSaved(key, operation.round, { skipped: [] });
    await deps.fault('settle.before-finish', operation.operationId);
    const finishedAt = now();
    const receipt = await signReceipt(
      deps,
      { ...operation, evidence: observation.evidence, preconditions: observation.preconditions },
      observation,
      finishedAt,
    );
    await transitions.finish(operation, observation, receipt, finishedAt);
  }
  if (await transitions.markReleased(key)) deps.telemetry.released(key);
  return observe(await operations.get(key));
}
