import * as workflow from '@temporalio/workflow';
import { writOperations } from 'writ/temporal';

const execute = writOperations(workflow);

export async function build(command) {
  // If this workflow is retried, the same key returns the first run's outcome and the command does not run again.
  const { status, result } = await execute(
    { actionType: 'shell', actionPayload: { command } },
    { key: 'build' },
  );
  return `${status}: ${result?.stdout.text}`;
}
