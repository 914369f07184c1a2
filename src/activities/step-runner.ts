import { Context } from '@temporalio/activity';
import type { Dependencies } from '../operation/dependencies.js';
import type { Remaining } from '../operation/remaining.js';
import { runStep, type Step } from '../operation/step.js';
import { logFailure } from '../shared/background-failure.js';
import { messageOf } from '../shared/errors.js';
import { oneLine } from '../shared/text.js';
import { Moved } from '../stores/ledger/operations/row-updater.js';
import { withHeartbeat } from './heartbeat.js';

/**
 * How long a step may run as a local activity. This is short, because a workflow cannot receive a signal,
 * such as a cancel, while it waits for a local activity.
 */
const LOCAL_WAIT_MS = 500;

export type StepWork = (step: Step) => Promise<void>;

/**
 * Runs the steps of this host's operations as Temporal activities, one at a time for each operation. A step
 * keeps running after its activity times out or is cancelled. Otherwise a running command would lose its
 * proxy, or a target's response would go unrecorded.
 */
export class StepRunner {
  readonly #latestAttempts = new Map<string, AbortController>();

  /** `shuttingDown` is the only signal that interrupts a step. */
  constructor(
    private readonly deps: Dependencies,
    private readonly shuttingDown: AbortSignal,
  ) {}

  /**
   * Runs a step as a regular activity. When Temporal retries the activity, an earlier attempt that is still
   * queued for the operation's lock is aborted. Otherwise queued retries could use up all of the worker's
   * activity slots.
   */
  async runAsActivity(key: string, work: StepWork): Promise<Remaining> {
    const { workflowExecution, activityId } = Context.current().info;
    const id = `${workflowExecution?.runId} ${activityId}`;
    const attempt = new AbortController();
    this.#latestAttempts.get(id)?.abort(new Error('A later attempt has taken over this step'));
    this.#latestAttempts.set(id, attempt);
    try {
      return await withHeartbeat(() => this.#run(key, work, attempt.signal));
    } finally {
      if (this.#latestAttempts.get(id) === attempt) this.#latestAttempts.delete(id);
    }
  }

  /** Returns undefined if the step fails, is still running after a short wait, or belongs to another host. */
  runAsLocalActivity(key: string, work: StepWork): Promise<Remaining | undefined> {
    return new Promise((resolve) => {
      const timer = setTimeout(resolve, LOCAL_WAIT_MS, undefined);
      this.#run(key, work)
        .then(resolve, () => resolve(undefined))
        .finally(() => clearTimeout(timer));
    });
  }

  async #run(key: string, work: StepWork, superseded?: AbortSignal): Promise<Remaining> {
    const { deps, shuttingDown } = this;
    try {
      return await deps.mutex.take(
        `operation ${key}`,
        () => runStep(deps, key, shuttingDown, work),
        superseded,
      );
    } catch (error) {
      if (shuttingDown.aborted || error instanceof Moved || error === superseded?.reason) throw error;
      deps.telemetry.stepFailed(key, error);
      const progress = `Trying again: ${oneLine(messageOf(error), 400)}`;
      await deps.ledger.transitions.reportProgress(key, progress).catch(logFailure('Reporting progress'));
      throw error;
    }
  }
}
