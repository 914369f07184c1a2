import { type Client, WorkflowNotFoundError } from '@temporalio/client';
import { WritError } from '../shared/errors.js';
import {
  CANCEL_SIGNAL,
  CONTROL_QUEUE,
  EXECUTION_WORKFLOW,
  type SubmissionReference,
} from '../shared/temporal-names.js';

const ANSWER_WITHIN_MS = 10_000;

/** The gateway's two requests to Temporal. */
export class Engine {
  constructor(private readonly client: Client) {}

  start(workflowId: string, submission: SubmissionReference): Promise<void> {
    return this.#call(() =>
      this.client.workflow.start(EXECUTION_WORKFLOW, {
        workflowId,
        taskQueue: CONTROL_QUEUE,
        args: [submission],
        requestEagerStart: true,
      }),
    );
  }

  cancel(workflowId: string): Promise<void> {
    return this.#call(() =>
      this.client.workflow
        .getHandle(workflowId)
        .signal(CANCEL_SIGNAL)
        .catch((error) => {
          if (!(error instanceof WorkflowNotFoundError)) throw error;
        }),
    );
  }

  async #call(request: () => Promise<unknown>): Promise<void> {
    try {
      await this.client.withDeadline(Date.now() + ANSWER_WITHIN_MS, request);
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
