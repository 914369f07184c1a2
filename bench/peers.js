import { randomUUID } from 'node:crypto';
import { text } from 'node:stream/consumers';
import { fileURLToPath } from 'node:url';
import { SandboxManager } from '@anthropic-ai/sandbox-runtime';
import { Client } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { dockerAt, HELPER_IMAGE } from '../test/support/docker-engine.js';
import { mustRun } from '../test/support/processes.js';

/** Each way to run `true` without Writ, and the least that a workflow can take on Writ's own Temporal server. */
export async function startPeers(socketPath, { temporal: { address } }) {
  const docker = dockerAt(socketPath);
  const create = (...Cmd) =>
    docker.createContainer({ Image: HELPER_IMAGE, Cmd, HostConfig: { NetworkMode: 'none' } });
  const waiting = await create('/bin/sleep', '86400');
  await waiting.start();

  Runtime.install({ logger: new DefaultLogger('ERROR'), shutdownSignals: [] });
  const connection = await NativeConnection.connect({ address });
  const workflowsPath = fileURLToPath(new URL('./floor-workflow.js', import.meta.url));
  const worker = await Worker.create({
    connection,
    taskQueue: 'floor',
    workflowsPath,
    activities: { async nothing() {} },
  });
  const client = new Client({ connection });
  const running = worker.run();

  await SandboxManager.initialize({
    network: { allowedDomains: [], deniedDomains: [] },
    filesystem: { denyRead: [], allowWrite: [], denyWrite: [] },
  });

  return {
    floor: () => client.workflow.execute('floor', { taskQueue: 'floor', workflowId: randomUUID() }),
    async docker() {
      const container = await create('/bin/true');
      await container.start();
      const { StatusCode } = await container.wait();
      await container.remove();
      if (StatusCode !== 0) throw new Error(`true exited ${StatusCode}`);
    },
    dockerExec: async () =>
      text(await (await waiting.exec({ Cmd: ['/bin/true'], AttachStdout: true })).start()),
    async sandboxRuntime() {
      await mustRun(['sh', '-c', await SandboxManager.wrapWithSandbox('true')]);
      SandboxManager.cleanupAfterCommand();
    },
    async stop() {
      worker.shutdown();
      await Promise.all([running, waiting.remove({ force: true }), SandboxManager.reset()]);
      await connection.close();
    },
  };
}
