import * as workflow from '@temporalio/workflow';
import { writOperations } from '../../dist/client/adapters/temporal.js';

const execute = writOperations(workflow);

export const once = (request, options = { key: 'step' }) => execute(request, options);

export async function failingAtFirst(request) {
  const observation = await execute(request, { key: 'step' });
  if (workflow.workflowInfo().attempt < 3) throw workflow.ApplicationFailure.retryable('Not yet');
  return observation;
}
