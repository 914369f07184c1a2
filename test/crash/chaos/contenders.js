import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { WorkflowExecutionAlreadyStartedError, WorkflowFailedError } from '@temporalio/client';
import { bundleWorkflowCode, DefaultLogger } from '@temporalio/worker';
import { eventually, startServer } from '../../support/processes.js';
import { TIMEOUT_MS } from './plan.js';

const beside = (name) => fileURLToPath(new URL(name, import.meta.url));

/** Each contender starts an operation, waits for its first answer, and gives its last. */
export function writContender({ stack, world }) {
  return {
    name: 'Writ',
    async start(kind, id) {
      const request = world.requestOf(kind, id);
      // A probe may meet a fault too.
      const expectedEvidence = request.expectedEvidence.map((check) => ({
        ...check,
        withinMs: kind === 'shell' ? 0 : 20_000,
      }));
      await stack.client.submit({ ...request, expectedEvidence, timeoutMs: TIMEOUT_MS });
    },
    answer: (id) => stack.client.get(id, '20s'),
    async lastWord(kind, id) {
      const canTell = ['key', 'lookup', 'sql'].includes(kind);
      // Past the Schedule's next sweep.
      const observation = await stack.client.get(id, '2m');
      return canTell && observation.status === 'unknown'
        ? stack.final(id, 60_000).catch(() => observation)
        : observation;
    },
    workflowOf: async (id) => (await stack.client.record(id)).placement.workflowId,
    workerPid: async () => (await stack.refresh()).pids.worker,
    killWorker: () => stack.crash('worker'),
  };
}

export async function plainContender({ stack, world, client }) {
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
  const launch = () => startServer(command, join(stack.folder, 'plain.log'));
  let worker = launch();

  const answer = (id) =>
    eventually(`the end of ${id}`, () =>
      client.workflow
        .getHandle(id)
        .result()
        .then(
          () => ({ status: 'completed', effect: 'applied' }),
          // A terminated workflow leaves no word on its effect. A reset one goes on under the same id.
          (error) =>
            error instanceof WorkflowFailedError &&
            !/reset|a test/.test(error.message) && { status: 'unknown', effect: 'unknown' },
        ),
    );
  return {
    name: 'A plain Temporal activity',
    start(kind, id) {
      const options = {
        workflowId: id,
        taskQueue: 'plain',
        workflowIdReusePolicy: 'REJECT_DUPLICATE',
        args: [{ kind, id, timeoutMs: TIMEOUT_MS }],
      };
      return eventually('Temporal', () =>
        client.workflow
          .start('plain', options)
          .catch((error) => error instanceof WorkflowExecutionAlreadyStartedError),
      );
    },
    answer,
    lastWord: (_, id) => answer(id),
    workflowOf: (id) => id,
    workerPid: () => worker.pid,
    async killWorker() {
      await worker.stop('SIGKILL');
      worker = launch();
    },
    stop: () => worker.stop('SIGKILL'),
  };
}
