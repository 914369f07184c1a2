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

/** All that a history holds, with its payloads decoded. */
export function textOfHistory(history) {
  return JSON.stringify(history, (key, value) =>
    key === 'data' && typeof value === 'string' ? Buffer.from(value, 'base64').toString() : value,
  );
}
