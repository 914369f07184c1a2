import { filledRouteOf } from '../../../request/step-routes.js';
import { hasCode, WritError } from '../../../shared/errors.js';
import type { Actor } from '../../../shared/record.js';
import type { Resolution } from '../../../shared/recovery.js';
import type { ResolutionRequest } from '../../../shared/resolution.js';
import { appendAudit } from '../../audit/audit-log.js';
import { type Database, now } from '../database/tables.js';
import type { Ledger } from '../ledger.js';
import type { Operation, SagaRun } from '../operations/operation.js';
import { FINISHED, isIn } from '../operations/states.js';
import {
  hasHadResolution,
  isRetriable,
  type NextAction,
  nextActionOf,
  resultsOf,
  type SagaState,
} from './saga-state.js';

// What a person can do about a saga that waits.

type Stores = Pick<Ledger, 'operations' | 'sagas' | 'doubts'>;

interface ResolutionInput {
  resolution: ResolutionRequest;
  who: string;
  /** Absent for a resolution that came through Temporal. */
  actor?: Actor;
}

/** The unfinished saga that the operation is, or is a part of. */
export async function openSagaOf(
  { operations, sagas }: Stores,
  operation: Operation,
): Promise<SagaState | undefined> {
  const owner = operation.parentKey ? await operations.get(operation.parentKey) : operation;
  return owner.saga && !isIn(owner, FINISHED) ? sagas.stateOf(owner) : undefined;
}

const withLastRun = ({ saga }: SagaState, changes: Partial<SagaRun>): SagaRun[] =>
  saga.runs.map((run, index) => (index === saga.runs.length - 1 ? { ...run, ...changes } : run));

/** Allows another attempt at the undo that the saga waits for, if the last attempt had no effect. */
export async function retryFailedUndo({ sagas }: Stores, state: SagaState): Promise<void> {
  const nextAction = nextActionOf(state);
  if (nextAction.kind === 'undo-failed' && isRetriable(nextAction.run))
    await sagas.update(state, { runs: withLastRun(state, { isRetried: true }) });
}

/**
 * Applies a resolution of a saga, or of one of its steps or undos. A resolution of the saga is about the step
 * or undo that it waits for. Returns the operation that was resolved, unless that was the saga itself.
 */
export async function resolveInSaga(
  ledger: Stores,
  state: SagaState,
  named: Operation,
  input: ResolutionInput,
): Promise<Operation | undefined> {
  const { resolution, who, actor } = input;
  const nextAction = nextActionOf(state);
  const isSaga = named.key === state.operation.key;
  // A resolution that is sent again while the saga goes on changes nothing.
  if (isSaga && state.operation.status === 'running' && hasHadResolution(state, resolution)) return undefined;
  // A person reports a manual undo either by resolving the saga as `none`, or the failed undo as `applied`.
  const saysUndone =
    nextAction.kind === 'undo-failed' &&
    (isSaga
      ? resolution.effect === 'none'
      : resolution.effect === 'applied' && named.key === nextAction.run.operation?.key);
  if (saysUndone) return void (await recordUndoByHand(ledger, state, nextAction, named, input));
  if (isSaga && (nextAction.kind === 'undo-failed' || nextAction.kind === 'restored')) {
    const changes = { resolution: resolutionOf(input) };
    const also = (db: Database): Promise<unknown> => audit(db, named, input);
    if (await ledger.sagas.update(state, changes, { also })) return undefined;
    throw changedJustNow(named);
  }
  const subject = isSaga && nextAction.kind === 'wait' ? nextAction.operation : named;
  if (subject.saga)
    throw new WritError(
      'not_resolvable',
      `Operation ${named.operationId} is still running. Wait for its end, or cancel it.`,
    );
  await assertResultSuffices(state, subject, resolution);
  await ledger.doubts.resolve(subject, resolution, who, actor);
  return subject;
}

async function recordUndoByHand(
  { sagas }: Stores,
  state: SagaState,
  { step, run }: Extract<NextAction, { kind: 'undo-failed' }>,
  named: Operation,
  input: ResolutionInput,
): Promise<void> {
  const runs = withLastRun(state, { resolution: resolutionOf(input) });
  const undoneBy = (run.operation ?? state.operation).operationId;
  const also = async (db: Database): Promise<void> => {
    await db
      .updateTable('operations')
      .set({ undoneBy })
      .where('key', '=', String(step.operation?.key))
      .execute();
    await audit(db, named, input);
  };
  if (!(await sagas.update(state, { runs }, { also }))) throw changedJustNow(named);
}

/**
 * Refuses to resolve a step as applied without the values that the next step reads from its result. That
 * step would fail, and the person would get a rollback that they did not ask for.
 */
async function assertResultSuffices(
  { operation: parent, saga, steps }: SagaState,
  subject: Operation,
  { effect, result }: ResolutionRequest,
): Promise<void> {
  const at = steps.findIndex(({ operation }) => operation?.key === subject.key);
  const [step, next] = [steps[at], steps[at + 1]];
  if (effect !== 'applied' || saga.failure || parent.cancelRequestedAt || !step || !next?.route) return;
  const results = { ...resultsOf(steps), [step.name]: result ?? subject.outcome?.result };
  await filledRouteOf({ owner: parent.tenant }, next.route, results).catch((error) => {
    if (!hasCode(error, 'evidence_unavailable')) throw error;
    throw new WritError(
      'not_resolvable',
      `Step ${next.name} could not run after that: ${error.problem ?? error.message}. Give the result of step ${step.name} with --result, or use --effect partial to have the steps undone.`,
    );
  });
}

const resolutionOf = ({ resolution: { effect, reason }, who, actor }: ResolutionInput): Resolution => ({
  by: 'person',
  at: now(),
  effect,
  who,
  token: actor?.tokenId,
  reason,
});

function audit(
  db: Database,
  { tenant, operationId, observation }: Operation,
  input: ResolutionInput,
): Promise<unknown> {
  const { resolution, who, actor } = input;
  const details = { who, effect: resolution.effect, reason: resolution.reason, was: observation?.effect };
  return appendAudit(db, tenant, { event: 'operation.resolved', actor, operationId, details });
}

const changedJustNow = ({ operationId }: Operation): WritError =>
  new WritError('not_resolvable', `Operation ${operationId} changed just now. Read it, and try again.`);
