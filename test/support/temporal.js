import { randomUUID } from 'node:crypto';
import { Client, Connection } from '@temporalio/client';
import { afterAll, beforeAll } from 'vitest';

/** The door for trusted runtimes: Temporal itself, with no gateway in between. */
export function useTemporal(stack) {
  let connection;
  let client;
  beforeAll(async () => {
    const { address, namespace } = stack().status.temporal;
    connection = await Connection.connect({ address });
    client = new Client({ connection, namespace });
  });
  afterAll(() => connection?.close());
  const start = (request, workflowId = randomUUID()) =>
    client.workflow.start('execution', { workflowId, taskQueue: 'writ', args: [request] });
  return { start, execute: async (request) => (await start(request)).result(), client: () => client };
}
