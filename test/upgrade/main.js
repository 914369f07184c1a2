// Fills a home with an earlier release, upgrades it to this checkout, and checks that everything is there,
// finishes, and runs once. The first run for a commit installs its packages.
// usage: npm run test:upgrade [-- [--provider bubblewrap|docker] COMMIT]

import { rmSync } from 'node:fs';
import { delimiter, dirname } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parseArgs } from 'node:util';
import { Client, Connection } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime, Worker } from '@temporalio/worker';
import { findTemporal } from '../../dist/local/temporal-program.js';
import { dockerAt, dockerObstacle, dockerSettings, startDockerEngine } from '../support/docker-engine.js';
import { secretNamed } from '../support/network/world.js';
import { Stack } from '../support/stack.js';
import { startShop } from '../support/targets/shop.js';
import { belongings } from './belongings.js';
import { assertEngineIsClean, dockerBelongings } from './docker-belongings.js';
import { buildRelease } from './release.js';

const RELEASED = '3798739';
const TIME_LIMIT_MS = 600_000;

Runtime.install({ logger: new DefaultLogger('ERROR'), telemetryOptions: { logging: { filter: 'off' } } });
const { values, positionals } = parseArgs({
  options: { provider: { type: 'string' } },
  allowPositionals: true,
});
const OldStack = await buildRelease(positionals[0] ?? RELEASED);

/** Today's code, on the old stack's home. */
function takeOver({ folder, home, env }) {
  const stack = new Stack();
  rmSync(stack.folder, { recursive: true });
  return Object.assign(stack, { folder, home, env });
}

/** Runs `work` with a Temporal client, while a runtime's own worker serves the parent workflow. */
async function withRuntime({ address }, work) {
  const [connection, native] = [
    await Connection.connect({ address }),
    await NativeConnection.connect({ address }),
  ];
  try {
    const worker = await Worker.create({
      connection: native,
      taskQueue: 'runtime',
      workflowsPath: fileURLToPath(new URL('./parent-workflow.js', import.meta.url)),
    });
    await worker.runUntil(() =>
      connection.withDeadline(Date.now() + TIME_LIMIT_MS, () => work(new Client({ connection }))),
    );
  } finally {
    await Promise.all([connection.close(), native.close()]);
  }
}

function report(name, error) {
  console.log(error ? `  ✗ ${name}\n${error.stack}` : `  ✓ ${name}`);
  if (error) process.exitCode = 1;
}

async function upgrade({ stopFirst, sandbox, makers, docker }) {
  const shop = await startShop();
  const targets = {
    ...shop.targets,
    bank: shop.target('bank', { risk: { write: 'high' } }),
    secured: shop.target('secured', { headers: { Authorization: secretNamed('shop-token') } }),
  };
  const before = await OldStack.start({
    config: { targets, sandbox },
    env: { PATH: dirname(findTemporal()) + delimiter + process.env.PATH },
  }).catch((error) => shop.stop().then(() => Promise.reject(error)));
  const after = takeOver(before);
  try {
    await withRuntime(before.status.temporal, async (temporal) => {
      const checks = new Map();
      for (const [name, make] of Object.entries(makers))
        checks.set(name, await make({ before, shop, temporal, docker }));

      if (stopFirst) await before.cli(['down']);
      await after.up();
      if (after.status.pids.worker === before.status.pids.worker)
        throw new Error('The old worker is still running');
      shop.routes['/upgraded'] = (_request, response) => response.end();

      for (const [name, check] of checks)
        await check(after).then(
          () => report(name),
          (error) => report(name, error),
        );
    });
  } finally {
    await after.stop().finally(shop.stop);
  }
}

async function upgradeBothWays(options) {
  const { provider } = options.sandbox;
  console.log(`On ${provider}, with \`writ up\` over the running stack:`);
  await upgrade({ ...options, stopFirst: false });
  console.log(`On ${provider}, with \`writ down\` first:`);
  await upgrade({ ...options, stopFirst: true });
}

if (values.provider !== 'docker')
  await upgradeBothWays({ sandbox: { provider: 'bubblewrap' }, makers: belongings });
if (values.provider !== 'bubblewrap') {
  if (dockerObstacle())
    throw new Error(`The upgrade on Docker ${dockerObstacle()}, or pass --provider bubblewrap`);
  const { socketPath, stop } = await startDockerEngine();
  try {
    const docker = dockerAt(socketPath);
    await upgradeBothWays({ sandbox: dockerSettings(socketPath), makers: dockerBelongings, docker });
    await assertEngineIsClean(docker);
  } finally {
    await stop();
  }
}
console.log(process.exitCode ? 'Failed.' : 'Passed.');
