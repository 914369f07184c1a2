import { stepUseOf } from '../../../request/step-routes.js';
import type { Observation } from '../../../shared/observation.js';
import { type Database, now } from '../database/tables.js';
import { fromRow, type Operation, type OperationChanges, type Saga } from '../operations/operation.js';
import type { Operations } from '../operations/operations.js';
import {
  compareAndSet,
  inRound,
  type RowUpdater,
  type UpdateOptions,
  unset,
} from '../operations/row-updater.js';
import { isIn, UNANSWERED } from '../operations/states.js';
import { isPurged } from '../tenants/purges.js';
import { type SagaState, stepsOf } from './saga-state.js';

const RUNNING = { status: 'running', observation: undefined } as const;

/** The saga changed after it was read. Read it again, and decide afresh. */
export class SagaChanged extends Error {}

/**
 * Reads and updates sagas: the operations that run a capability's steps. Each change of a saga compares and
 * increments its `round`, so of two workers that choose a move from the same state, only one makes it.
 */
export class Sagas {
  constructor(
    private readonly db: Database,
    private readonly updater: RowUpdater,
    private readonly operations: Operations,
  ) {}

  async stateOf(operation: Operation): Promise<SagaState> {
    const { key, saga, tenant, ticket } = operation;
    if (!saga) throw new Error(`Operation ${key} has no steps`);
    const { routes = [] } = await this.operations.requestOf(key);
    const children = await this.childrenOf(key);
    const runs = saga.runs.map((run, index) => ({
      ...run,
      operation: children.find(({ position }) => position === index),
    }));
    const undone: Operation[] = [];
    for (const stepKey of routes.flatMap((route) => stepUseOf(route)?.undoes ?? []))
      undone.push(await this.operations.get(stepKey));
    const revocation = await this.db
      .selectFrom('revocations')
      .select('ticketId')
      .where((row) => row.and({ tenant, ticketId: ticket.jti }))
      .executeTakeFirst();
    return { operation, saga, runs, steps: stepsOf(routes, runs, undone), isRevoked: Boolean(revocation) };
  }

  async childrenOf(key: string): Promise<Operation[]> {
    return (await this.db.selectFrom('operations').selectAll().where('parentKey', '=', key).execute()).map(
      fromRow,
    );
  }

  /** Whether no request, cancel or purge has used this operationId. */
  async isFree(tenant: string, operationId: string): Promise<boolean> {
    const used = this.db
      .selectFrom('operationIds')
      .select('tenant')
      .where((row) => row.and({ tenant, operationId }));
    return !(await used.executeTakeFirst()) && !(await isPurged(this.db, tenant, operationId));
  }

  /**
   * Adds a run, within the transaction that admits the run's operation. A step, unlike an undo, loses the race
   * with a cancel. Throws `SagaChanged` to roll that transaction back.
   */
  async addRunIn(
    db: Database,
    { operation, saga }: SagaState,
    run: Saga['runs'][number],
    progress: string,
  ): Promise<void> {
    const { key, round, startedAt = now() } = operation;
    const fields: OperationChanges = {
      ...RUNNING,
      saga: { ...saga, runs: [...saga.runs, run] },
      round: round + 1,
      phase: 'execute',
      recoveryToken: null,
      startedAt,
      progress,
    };
    const guards = [inRound(round), ...(run.isUndo ? [] : [unset('cancelRequestedAt')])];
    if (!(await compareAndSet(db, key, 'start', fields, guards))) throw new SagaChanged();
  }

  /** Returns false if the saga has changed since it was read. Callers that wait for the outcome wait again. */
  update(
    { operation: { key, round }, saga }: SagaState,
    changes: Partial<Saga>,
    options?: UpdateOptions,
  ): Promise<boolean> {
    const fields = { ...RUNNING, saga: { ...saga, ...changes }, round: round + 1 };
    return this.updater.apply(key, 'updateUnanswered', fields, [inRound(round)], options);
  }

  /** Stops a saga that was unfinished when a backup was made, since more of it may have run after that. */
  async markRestored({ key, saga, round }: Operation): Promise<void> {
    await this.updater.apply(key, 'updateUnanswered', {
      saga: saga && { ...saga, isRestored: true },
      round: round + 1,
    });
  }

  /** Stores a provisional Observation with the status `unknown`, so that waiting callers get an answer. */
  declareUnknown({ key, round }: Operation, observation: Observation): Promise<boolean> {
    return this.updater.apply(key, 'updateUnanswered', { status: 'unknown', observation }, [inRound(round)]);
  }

  /** Undoes `declareUnknown`, so that callers wait for the saga's next move. */
  async retractUnknown(key: string): Promise<void> {
    for (;;) {
      const operation = await this.operations.get(key);
      const { round } = operation;
      if (!isIn(operation, UNANSWERED)) return;
      if (
        await this.updater.apply(key, 'updateUnanswered', { ...RUNNING, round: round + 1 }, [inRound(round)])
      )
        return;
    }
  }
}
