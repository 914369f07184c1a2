import { Context } from '@temporalio/activity';
import pLimit from 'p-limit';
import type { ControlDependencies } from '../operation/dependencies.js';
import { type Description, describe } from '../operation/describe.js';
import { locate, type Placement } from '../operation/locate.js';
import { resolve } from '../operation/resolve.js';
import { type Awaited, nextStep, nextUndo, settleSaga } from '../operation/saga/advance.js';
import { wakeParent } from '../operation/saga/wake-parent.js';
import { type Admission, admit } from '../operation/steps/admit.js';
import { settle } from '../operation/steps/settle.js';
import { adoptOrphans, type Workflows } from '../operation/sweep/adopt-orphans.js';
import { applyRetention } from '../operation/sweep/retention.js';
import { logFailure } from '../shared/background-failure.js';
import { type Failure, WritError } from '../shared/errors.js';
import type { Observation } from '../shared/observation.js';
import type { SweepOptions } from '../shared/temporal-names.js';
import { HOST_AWAY } from '../stores/ledger/operations/failover.js';
import { observe } from '../stores/ledger/operations/views.js';
import { withHeartbeat } from './heartbeat.js';

/** The activities that need only the ledger, so that any control worker can run them. */
export interface ControlActivities {
  /** Checks a request and its ticket, and records the operation. `localHost` is set if this worker is also a host. */
  admit(input: unknown, workflowId: string): Promise<Admission & { localHost?: string }>;
  /** Reads from the ledger which host the operation is assigned to now. */
  locate(key: string): Promise<Placement>;
  /** Says where the operation stands, for the Temporal UI. Undefined if that cannot be read now. */
  describe(key: string): Promise<Description | undefined>;
  requestCancel(key: string): Promise<void>;
  /** Marks the operation's status as `unknown`, with a progress message that its host is not answering. */
  reportHostAway(key: string): Promise<Description | undefined>;
  /**
   * Records a manual resolution: whether a write in doubt happened. Returns a failure if the resolution is
   * refused.
   */
  resolve(key: string, resolution: unknown): Promise<Failure | undefined>;
  /** Writes the final Observation. Returns undefined if the operation still has steps to run. */
  settle(key: string): Promise<Observation | undefined>;
  /** Admits a saga's next step, and says what to wait for. Undefined once all steps are done, or one has failed. */
  nextStep(key: string): Promise<Awaited | undefined>;
  /** Admits a saga's next undo, and says what to wait for. Undefined once nothing is left to undo. */
  nextUndo(key: string): Promise<Awaited | undefined>;
  /** Writes a saga's final Observation. */
  settleSaga(key: string): Promise<Observation>;
  /** Waits until the operation's status is no longer `running`. */
  awaitOutcome(key: string): Promise<Observation>;
  /** Starts `reconciliation` for each unfinished operation whose workflow is gone. */
  adoptOrphans(options: SweepOptions): ReturnType<typeof adoptOrphans>;
  /** Deletes the data that is older than the retention period. */
  applyRetention(): ReturnType<typeof applyRetention>;
}

export function createControlActivities(deps: ControlDependencies, workflows: Workflows): ControlActivities {
  const { operations, transitions } = deps.ledger;
  const oneAtATime = pLimit(1);
  // A failure here is not retried, since a description must never hold up the operation.
  const tryToDescribe = (key: string): Promise<Description | undefined> =>
    describe(deps, key, Context.current().info.workflowExecution?.workflowId).catch((error) => {
      logFailure(`Describing operation ${key}`)(error);
      return undefined;
    });
  const described = async (key: string, awaited?: Awaited): Promise<Awaited | undefined> =>
    awaited && { ...awaited, description: await tryToDescribe(key) };
  return {
    describe: tryToDescribe,
    async admit(input, workflowId) {
      const { workflowExecution } = Context.current().info;
      if (!workflowExecution) throw new Error('Only a workflow can admit an operation');
      const admission = await admit(deps, input, { workflowId, runId: workflowExecution.runId });
      return { ...admission, localHost: deps.isHost ? deps.host.settings.id : undefined };
    },
    settle: (key) => settle(deps, key),
    nextStep: async (key) => described(key, await nextStep(deps, key)),
    nextUndo: async (key) => described(key, await nextUndo(deps, key)),
    settleSaga: (key) => settleSaga(deps, key),
    locate: (key) => locate(deps, key),
    async requestCancel(key) {
      const { tenant, operationId, cancelRequestedAt } = await operations.get(key);
      // Skip an operation that is already being cancelled, for example because its ticket was revoked. A
      // second cancel, by `operationId`, would keep the caller from using that id again.
      if (!cancelRequestedAt) await operations.requestCancel(tenant, operationId);
    },
    async reportHostAway(key) {
      if (!(await operations.get(key)).host) return undefined;
      await transitions.reportProgress(key, HOST_AWAY);
      if (await transitions.markUnknown(key)) await wakeParent(deps, await operations.get(key));
      return tryToDescribe(key);
    },
    async resolve(key, given) {
      try {
        await resolve(deps, key, given);
        return undefined;
      } catch (error) {
        if (error instanceof WritError && error.code !== 'store_unavailable') return error.failure;
        throw error;
      }
    },
    adoptOrphans: (options) => withHeartbeat((signal) => adoptOrphans(deps, workflows, options, signal)),
    applyRetention: () => withHeartbeat((signal) => oneAtATime(() => applyRetention(deps, signal))),
    awaitOutcome: (key) =>
      withHeartbeat(async (signal) => {
        const operation = await operations.watch(key, ({ status }) => status !== 'running', { signal });
        signal.throwIfAborted();
        return observe(operation);
      }),
  };
}
