import { executeChild } from '@temporalio/workflow';

/** A runtime's own workflow, which waits for one of Writ's operations. */
export const parent = (request) =>
  executeChild('execution', {
    workflowId: `child-${request.operationId}`,
    taskQueue: 'writ',
    args: [request],
  });
