// One write through each channel that the SDK's other kinds (shell, HTTP and PostgreSQL) leave out.

import { rmSync } from 'node:fs';
import { fileURLToPath } from 'node:url';
import { background, code, handleOn, toProcess } from '../../support/environments.js';
import { temporaryFolder } from '../../support/processes.js';
import { files, shell } from '../../support/stack.js';
import { bundled, writeFiles } from '../../support/targets/bundles.js';
import { lookupAt } from '../../support/targets/shop.js';
import { sshAction, startSshd } from '../../support/targets/sshd.js';
import { serveSessions } from '../../support/targets/tool-servers.js';
import { browse } from '../../support/targets/web-shop.js';
import { curlOrder } from '../support/workloads.js';
import { orderServer } from './order-server.js';

const ENVIRONMENT = 'chaos';
const READER = 'reader';
/** The stdio server has one sandbox, so its calls wait for each other. Chromium is slow to start. */
const SLOW_TIMEOUT_MS = 30_000;

const network = { mode: 'allowlist', allow: ['bare'] };
const inEnvironment = { environment: { id: ENVIRONMENT } };
const { absent, ...isOrdered } = lookupAt('bare');
const toolCall = (target, ref) => ({
  actionType: 'mcp',
  actionPayload: { target, tool: 'order', arguments: { ref } },
});
const pythonOrder = (ref) =>
  `import urllib.request\nurllib.request.urlopen('http://bare.test/orders', b'{"ref":"${ref}"}', 4).read()`;

const ORDER_PAGE = `<button onclick="
  fetch('/orders', { method: 'POST', body: JSON.stringify({ ref: location.hash.slice(1) }) })
    .then((response) => response.json()).finally(() => (this.id = 'done'))">Order</button>`;

/** The kinds that append their id to a file in the environment, and the file of each. */
const appendedTo = { files: (id) => `edits/${id}`, process: () => 'input' };

/** Adds the channels to the workloads of `startWorkloads`. Call `prepare` once the stack runs. */
export async function withChannels(world) {
  const { shop } = world;
  const shopOrigin = `http://${shop.address}`;
  const sshd = await startSshd();
  const tools = await serveSessions(() => orderServer(shopOrigin));
  const serverFolder = temporaryFolder('orders');
  const main = fileURLToPath(new URL('order-server-main.js', import.meta.url));
  writeFiles(serverFolder, { 'main.mjs': await bundled(main) });
  shop.routes['/page'] = (_, response) =>
    response.writeHead(200, { 'Content-Type': 'text/html' }).end(ORDER_PAGE);

  const ordering = (request, withinMs = 0) => ({
    ...request,
    expectedEvidence: [{ ...isOrdered, withinMs }],
  });
  const requests = {
    code: (id) => ordering({ ...code('python', pythonOrder(id)), environment: { network } }),
    environment: (id) =>
      ordering(shell(curlOrder('http://bare.test', id), { environment: { id: ENVIRONMENT, network } })),
    ssh: (id) => ordering(sshAction('remote', curlOrder(shopOrigin, id))),
    'mcp-http': (id) => ({
      ...ordering(toolCall('tools', id), 20_000),
      recovery: { lookup: lookupAt('bare') },
    }),
    'mcp-stdio': (id) => ({ ...ordering(toolCall('local', id)), timeoutMs: SLOW_TIMEOUT_MS }),
    browser: (id) =>
      ordering(
        browse([{ goto: `http://bare.test/page#${id}` }, { click: 'button' }, { wait: '#done' }], {
          environment: { network },
          timeoutMs: SLOW_TIMEOUT_MS,
        }),
      ),
    files: (id) => ({
      ...files({ op: 'edit', path: appendedTo.files(id), oldText: 'END', newText: `${id}\nEND` }),
      ...inEnvironment,
    }),
    process: (id) => ({ ...toProcess(READER, 'write', { input: `${id}\n` }), ...inEnvironment }),
  };

  let environment;
  let appended;
  async function must(request) {
    const observation = await environment.execute(request);
    if (observation.status !== 'completed') throw new Error(JSON.stringify(observation));
    return observation;
  }
  /** Read once, after the last operation. */
  async function readAppended() {
    await must(shell('cat input edits/* > all'));
    const { result } = await must(files({ op: 'read', path: 'all' }));
    return String(result.truncated ? await environment.bytesOf(result.uri) : result.text).split(/END|\n/);
  }

  return {
    ...world,
    targets: {
      ...world.targets,
      remote: sshd.target({ key: `\${secret:${'deploy'}}` }),
      // The tool's own request to the shop may leave some time after the call.
      tools: { mcp: `http://${tools.address}/mcp`, settleMs: 10_000 },
      local: { mcp: { argv: ['node', 'main.mjs'], from: serverFolder, allow: ['bare'] } },
    },
    /** `editedIds` are the ids of the operations of the kind `files`. */
    async prepare(stack, editedIds) {
      await stack.cli(['secret', 'set', 'deploy'], { input: sshd.keys.deploy.secret });
      environment = { ...handleOn(stack, ENVIRONMENT), bytesOf: (uri) => stack.bytesOf(uri) };
      await environment.change('create', { network });
      const empty = Object.fromEntries(editedIds.map((id) => [appendedTo.files(id), 'END']));
      await must(files({ op: 'writeMany', files: { ...empty, 'edits/none': '', input: '' } }));
      await must({
        ...background('cat >> input'),
        operationId: READER,
        environment: { network: { mode: 'none' } },
      });
    },
    /** Destroys the environments that the channels keep. */
    async destroyEnvironments(stack) {
      for (const { environmentId } of await stack.client.listEnvironments())
        await handleOn(stack, environmentId).change('destroy', {}, { discard: true });
    },
    requestOf: (kind, id) =>
      requests[kind] ? { operationId: id, ...requests[kind](id) } : world.requestOf(kind, id),
    async effectsOf(kind, id) {
      if (!appendedTo[kind]) return world.effectsOf(kind, id);
      appended ??= readAppended();
      return (await appended).filter((line) => line === id).length;
    },
    async stop() {
      for (const part of [world, sshd, tools]) await part.stop();
      rmSync(serverFolder, { recursive: true });
    },
  };
}
