import type * as Workflow from '@temporalio/workflow';
import type { RequestDraft, RequestType } from '../../request/drafts.js';
import { asJson, type JsonObject } from '../../shared/json.js';
import { CONTROL_QUEUE, EXECUTION_WORKFLOW } from '../../shared/temporal-names.js';
import { fitWorkflowId } from '../../shared/workflow-id.js';
import { summaryOf } from '../../shared/workflow-summary.js';
import type { ObservationOf } from '../results.js';
import type { TicketActivities, TicketAnswer } from '../ticket-activities.js';

export interface OperationOptions {
  /**
   * A name for this step, unique in the workflow. The operationId is made from it and the workflow's first
   * run id. It is required unless the request has its own operationId.
   */
  key?: string;
  /**
   * Whether to wait when the request needs an approval. If false, such a request is `rejected`. Defaults to
   * true.
   */
  waitForApproval?: boolean;
  /**
   * Options that override those of Writ's child workflow. By default, the child is cancelled with its parent.
   */
  child?: Workflow.ChildWorkflowOptions;
}

export type Execute = <Type extends RequestType>(
  request: RequestDraft<Type>,
  options?: OperationOptions,
) => Promise<ObservationOf<Type>>;

/**
 * Returns a function that runs a Writ request as a child workflow. It is safe to call in workflow code. Pass
 * your own `@temporalio/workflow`, since a second copy of that module would not share your cancellation
 * scopes.
 */
export function writOperations(workflow: typeof Workflow): Execute {
  const { writTicket, writWithdraw } = workflow.proxyActivities<TicketActivities>({
    startToCloseTimeout: '3m',
  });

  async function ticketFor(request: JsonObject, waitForApproval: boolean): Promise<TicketAnswer> {
    try {
      let answer = await writTicket(request);
      while ('rejection' in answer && answer.waitsFor && waitForApproval)
        answer = await writTicket(request, answer.waitsFor);
      return answer;
    } catch (error) {
      if (workflow.isCancellation(error))
        await workflow.CancellationScope.nonCancellable(() => writWithdraw(String(request.operationId)));
      throw error;
    }
  }

  return async <Type extends RequestType>(
    draft: RequestDraft<Type>,
    { key, waitForApproval = true, child }: OperationOptions = {},
  ) => {
    // Require a key instead of counting calls. A counter would restart after continue-as-new, and a new step
    // would get an old step's outcome.
    if (!key && !draft.operationId)
      throw workflow.ApplicationFailure.nonRetryable(
        'Give the step a `key`, or the request an operationId.',
        'invalid_request',
      );
    const operationId = draft.operationId ?? `${workflow.workflowInfo().firstExecutionRunId}/${key}`;
    const request = asJson({ ...draft, operationId });

    const answer = draft.authorizationTicket
      ? { ticketed: request }
      : await ticketFor(request, waitForApproval);
    if ('rejection' in answer) return answer.rejection as ObservationOf<Type>;

    // Each attempt gets its own workflow id. The ledger, not Temporal, keeps the operation from running
    // twice.
    const suffix = `/${workflow.uuid4()}`;
    const [wholeId, fittedId] = [operationId + suffix, fitWorkflowId(operationId, suffix)];
    return workflow.executeChild(EXECUTION_WORKFLOW, {
      // `fittedId` is shortened to Temporal's length limit. A caller's open workflow may have started its
      // child under `wholeId`, and must replay with that id. Writ cannot reset callers' workflows, hence
      // `patched`.
      workflowId: fittedId !== wholeId && workflow.patched('writ-fit-workflow-id') ? fittedId : wholeId,
      taskQueue: CONTROL_QUEUE,
      // Cancel the child when its parent closes. Temporal's default terminates the child, which would leave
      // the action running.
      parentClosePolicy: 'REQUEST_CANCEL',
      cancellationType: 'WAIT_CANCELLATION_COMPLETED',
      staticSummary: summaryOf(operationId, draft),
      ...child,
      args: [answer.ticketed],
    });
  };
}
