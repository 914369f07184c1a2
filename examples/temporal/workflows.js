import * as workflow from '@temporalio/workflow';
import { writOperations } from 'writ/temporal';

const execute = writOperations(workflow);

export async function build(command) {
  // A retry of this workflow gets the first run's outcome for the same key.
  const { status, result } = await execute(
    { actionType: 'shell', actionPayload: { command } },
    { key: 'build' },
  );
  return `${status}: ${result?.stdout.text}`;
}
