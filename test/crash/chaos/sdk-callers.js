// Callers that give each write an id of its own.

import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { WorkflowExecutionAlreadyStartedError, WorkflowFailedError } from '@temporalio/client';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { eventually, startServer } from '../../support/processes.js';
import { lastObservation, workflowOf } from './ledger.js';
import { TIMEOUT_MS } from './plan.js';
import { plainWords } from './score.js';

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));

export function writSdk({ stack, world }, name) {
  return {
    name,
    async start({ kind, id }) {
      const request = world.requestOf(kind.name, id);
      // A probe may meet a fault too.
      const expectedEvidence = request.expectedEvidence?.map((check) => ({
        withinMs: kind.name === 'shell' ? 0 : 20_000,
        ...check,
      }));
      await stack.client.submit({ timeoutMs: TIMEOUT_MS, ...request, expectedEvidence });
    },
    answer: ({ id }) => stack.client.get(id, '20s'),
    lastWords: async ({ kind, id }) => [await lastObservation(stack, id, kind)],
    workflowOf: ({ id }) => workflowOf(stack, id),
  };
}

export async function plainActivity({ stack, world, client }) {
  const bundle = join(stack.folder, 'plain-bundle.js');
  const logger = new DefaultLogger('ERROR');
  writeFileSync(
    bundle,
    (await bundleWorkflowCode({ workflowsPath: beside('plain-workflow.js'), logger })).code,
  );
  const command = [
    process.execPath,
    beside('plain-worker.js'),
    stack.status.temporal.address,
    bundle,
    `http://${world.shop.address}`,
    world.databaseUrl,
  ];
  const log = join(stack.folder, 'plain.log');
  /** Waits for the worker, which exits if a blow kills Temporal before it has connected. */
  async function launch() {
    const server = startServer(command, log);
    await eventually('the plain worker', () =>
      readFileSync(log, 'utf8').includes(`Worker ${server.pid} is ready`),
    );
    return server;
  }
  let worker = await launch();

  const answer = ({ id }) =>
    eventually(`the end of ${id}`, () =>
      client.workflow
        .getHandle(id)
        .result()
        .then(
          () => plainWords.succeeded,
          // A terminated workflow leaves no word on its effect. A reset one goes on under the same id.
          (error) =>
            error instanceof WorkflowFailedError && !/reset|a test/.test(error.message) && plainWords.gaveUp,
        ),
    );
  return {
    name: 'A plain Temporal activity',
    start({ kind, id }) {
      const options = {
        workflowId: id,
        taskQueue: 'plain',
        workflowIdReusePolicy: 'REJECT_DUPLICATE',
        args: [{ kind: kind.name, id, timeoutMs: TIMEOUT_MS }],
      };
      return eventually('Temporal', () =>
        client.workflow
          .start('plain', options)
          .catch((error) => error instanceof WorkflowExecutionAlreadyStartedError),
      );
    },
    answer,
    lastWords: async (operation) => [await answer(operation)],
    workflowOf: ({ id }) => id,
    workerPid: () => worker.pid,
    async killWorker() {
      await worker.stop('SIGKILL');
      worker = await launch();
    },
    stop: () => worker.stop('SIGKILL'),
  };
}
