import type * as Workflow from '@temporalio/workflow';
import type { RequestDraft, RequestType } from '../../request/drafts.js';
import { asJson, type JsonObject } from '../../shared/json.js';
import { CONTROL_QUEUE, EXECUTION_WORKFLOW } from '../../shared/temporal-names.js';
import { fitWorkflowId } from '../../shared/workflow-id.js';
import type { ObservationOf } from '../results.js';
import type { TicketActivities, TicketAnswer } from '../ticket-activities.js';

export interface OperationOptions {
  /** Names the step. With the workflow's first run id it makes the operationId, unless the request has one. */
  key?: string;
  /** Default: true. Otherwise a request that needs an approval is `rejected`. */
  waitForApproval?: boolean;
  child?: Workflow.ChildWorkflowOptions;
}

export type Execute = <Type extends RequestType>(
  request: RequestDraft<Type>,
  options?: OperationOptions,
) => Promise<ObservationOf<Type>>;

/** Safe in workflow code. It is handed the caller's own `@temporalio/workflow`, since a second copy would not share its cancellation scopes. */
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
    // A counter would begin again after continue-as-new, and so answer a new step with an old one's outcome.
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

    // The ledger is the fence, so each try has a workflow of its own.
    const suffix = `/${workflow.uuid4()}`;
    const [wholeId, fittedId] = [operationId + suffix, fitWorkflowId(operationId, suffix)];
    return workflow.executeChild(EXECUTION_WORKFLOW, {
      // This code runs in the caller's workflow, which Writ cannot reset at an upgrade. So an open workflow
      // that has started its child under the whole id must replay with that id.
      workflowId: fittedId !== wholeId && workflow.patched('writ-fit-workflow-id') ? fittedId : wholeId,
      taskQueue: CONTROL_QUEUE,
      // By default a child is terminated with its parent, which would stop nothing.
      parentClosePolicy: 'REQUEST_CANCEL',
      cancellationType: 'WAIT_CANCELLATION_COMPLETED',
      staticSummary: `Writ: ${draft.actionType}`,
      ...child,
      args: [answer.ticketed],
    });
  };
}
