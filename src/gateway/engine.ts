import { randomBytes } from 'node:crypto';
import { type Client, WorkflowFailedError, WorkflowNotFoundError } from '@temporalio/client';
import { rootCause } from '@temporalio/common';
import { WritError } from '../shared/errors.js';
import {
  CANCEL_SIGNAL,
  CONTROL_QUEUE,
  ENVIRONMENT_WORKFLOW,
  type EnvironmentReference,
  EXECUTION_WORKFLOW,
  environmentTimerId,
  MOVED_SIGNAL,
  type OperationReference,
  openerKeyOf,
  RECONCILIATION_WORKFLOW,
  reconciliationId,
  SAGA_WORKFLOW,
  type SubmissionReference,
  SWEEP_WORKFLOW,
  type SweepOptions,
  type SweepReport,
  sagaId,
  WAKE_SIGNAL,
  type WorkflowRun,
} from '../shared/temporal-names.js';
import { SWEEP_SUMMARY, summaryOf, timerSummaryOf } from '../shared/workflow-summary.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';

const CALL_TIMEOUT_MS = 10_000;
const PROBE_TIMEOUT_MS = 2000;
const GRPC_NOT_FOUND = 5;

/** Wraps the Temporal client. If Temporal does not answer in time, a method throws `engine_unavailable`. */
export class Engine {
  constructor(
    private readonly client: Client,
    private readonly ledger: Pick<Ledger, 'operations' | 'environments'>,
  ) {}

  async start(workflowId: string, submission: SubmissionReference, staticSummary: string): Promise<void> {
    await this.#call(() =>
      this.client.workflow.start(EXECUTION_WORKFLOW, {
        workflowId,
        taskQueue: CONTROL_QUEUE,
        args: [submission],
        staticSummary,
        requestEagerStart: true,
        // If a worker dies during a local activity, Temporal retries after this timeout. Shorten it from the
        // default of 10 s, so that the operation continues sooner.
        workflowTaskTimeout: '5s',
      }),
    );
  }

  /** Signals a cancel. Returns false if the workflow is not open. */
  cancel(workflowId: string): Promise<boolean> {
    return this.#signal(workflowId, CANCEL_SIGNAL);
  }

  /**
   * Signals that the operation was assigned to another host, so that its workflow reads its host from the
   * ledger again.
   */
  async signalMoved({
    key,
    workflowId,
    recovery,
  }: Pick<Operation, 'key' | 'workflowId' | 'recovery'>): Promise<void> {
    if (!(await this.#signal(workflowId, MOVED_SIGNAL)) || recovery)
      await this.#signal(reconciliationId(await this.ledger.operations.get(key)), MOVED_SIGNAL);
  }

  /**
   * Terminates an environment's timer workflow. Used when the host is lost and can never run the timer's
   * activity.
   */
  async terminateTimer(sandboxId: string): Promise<void> {
    const handle = this.client.workflow.getHandle(await this.#timerIdOf(sandboxId));
    await this.#ifFound(() => handle.terminate('Its host was lost').then(() => true));
  }

  /** Lists every workflow run that Temporal still retains. */
  async *runs(): AsyncGenerator<WorkflowRun> {
    try {
      yield* this.client.workflow.list();
    } catch (cause) {
      throw engineUnavailable(cause);
    }
  }

  /** Asks Temporal to delete a run's history. The deletion completes a little later. */
  async erase({ workflowId, runId }: WorkflowRun): Promise<void> {
    const request = { namespace: this.client.options.namespace, workflowExecution: { workflowId, runId } };
    await this.#call(() =>
      this.client.workflowService.deleteWorkflowExecution(request).catch((error) => {
        if (error?.code !== GRPC_NOT_FOUND) throw error;
      }),
    );
  }

  async assertReachable(): Promise<void> {
    const {
      workflowService,
      options: { namespace },
    } = this.client;
    await this.#call(() => workflowService.describeNamespace({ namespace }), PROBE_TIMEOUT_MS);
  }

  isOpen(workflowId: string): Promise<boolean> {
    return this.#ifFound(
      async () => (await this.client.workflow.getHandle(workflowId).describe()).status.name === 'RUNNING',
    );
  }

  /**
   * Starts the operation's reconciliation workflow or, if it is already open, makes it check the outcome now.
   * For a capability with steps, the `saga` workflow has that job.
   */
  async reconcile({ key }: OperationReference): Promise<void> {
    const operation = await this.ledger.operations.get(key);
    const { operationId, host, saga } = operation;
    const summary = summaryOf(operationId, await this.ledger.operations.actionOf(operation));
    if (saga) return this.#signalWithStart(SAGA_WORKFLOW, sagaId(operation), { key }, summary);
    return this.#signalWithStart(
      RECONCILIATION_WORKFLOW,
      reconciliationId(operation),
      { key, host },
      summary,
    );
  }

  async hasTimer(sandboxId: string): Promise<boolean> {
    return this.isOpen(await this.#timerIdOf(sandboxId));
  }

  /**
   * Starts the workflow that stops an environment when its time is up. If that workflow is already open,
   * makes it check the environment's state now.
   */
  async wakeTimer({ key, host, sandboxId }: EnvironmentReference): Promise<void> {
    const summary = timerSummaryOf((await this.ledger.environments.lookUp(key))?.environmentId ?? key);
    const workflowId = await this.#timerIdOf(sandboxId);
    return this.#signalWithStart(ENVIRONMENT_WORKFLOW, workflowId, { key, host, sandboxId }, summary);
  }

  /** Runs the sweep (the periodic clean-up and recovery job) now, and waits for its report. */
  async sweep(): Promise<SweepReport> {
    const handle = await this.#call(() =>
      this.client.workflow.start(SWEEP_WORKFLOW, {
        workflowId: `sweep-now-${randomBytes(6).toString('hex')}`,
        taskQueue: CONTROL_QUEUE,
        staticSummary: SWEEP_SUMMARY,
        args: [{ isThorough: true } satisfies SweepOptions],
      }),
    );
    return handle.result().catch((cause) => {
      if (!(cause instanceof WorkflowFailedError)) throw engineUnavailable(cause);
      throw new WritError(
        'internal',
        `The sweep failed (${rootCause(cause.cause)}). Fix the cause; the next sweep carries on.`,
      );
    });
  }

  async #timerIdOf(sandboxId: string): Promise<string> {
    return environmentTimerId(await this.ledger.operations.get(openerKeyOf(sandboxId)), sandboxId);
  }

  async #signalWithStart(
    workflow: string,
    workflowId: string,
    reference: object,
    staticSummary: string,
  ): Promise<void> {
    const options = {
      workflowId,
      taskQueue: CONTROL_QUEUE,
      args: [reference],
      signal: WAKE_SIGNAL,
      staticSummary,
    };
    await this.#call(() => this.client.workflow.signalWithStart(workflow, options));
  }

  #signal(workflowId: string, signal: string): Promise<boolean> {
    return this.#ifFound(() =>
      this.client.workflow
        .getHandle(workflowId)
        .signal(signal)
        .then(() => true),
    );
  }

  #ifFound(request: () => Promise<boolean>): Promise<boolean> {
    return this.#call(() =>
      request().catch((error) => {
        if (error instanceof WorkflowNotFoundError) return false;
        throw error;
      }),
    );
  }

  async #call<T>(request: () => Promise<T>, timeoutMs = CALL_TIMEOUT_MS): Promise<T> {
    try {
      return await this.client.withDeadline(Date.now() + timeoutMs, request);
    } catch (cause) {
      throw engineUnavailable(cause);
    }
  }
}

export function engineUnavailable(cause?: unknown): WritError {
  return new WritError(
    'engine_unavailable',
    'Temporal or the worker did not answer in time. Send the same request again: its operationId keeps it from running twice.',
    { cause },
  );
}
