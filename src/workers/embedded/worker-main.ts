// The embedded stack's one Writ process: gateway, control worker and host worker.
// usage: node worker-main.js HOME

import { once, setMaxListeners } from 'node:events';
import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { serve } from '@hono/node-server';
import { Client } from '@temporalio/client';
import { DefaultLogger, NativeConnection, Runtime } from '@temporalio/worker';
import { pino } from 'pino';
import type { Dependencies } from '../../activities/dependencies.js';
import { resumeResidents } from '../../activities/environments/residents.js';
import { openTunnel } from '../../activities/environments/tunnels.js';
import { createHostSteps } from '../../activities/index.js';
import { createGateway } from '../../gateway/app.js';
import { Engine } from '../../gateway/engine.js';
import { serveConnect } from '../../gateway/tunnels.js';
import { listingsOf } from '../../shared/capabilities.js';
import { type Fault, noFaults } from '../../shared/faults.js';
import { poll } from '../../shared/poll.js';
import { locateHome } from '../home.js';
import { openParts } from '../parts.js';
import { scheduleSweep } from '../sweep-schedule.js';
import { createControlWorker, createHostWorkers } from '../temporal-workers.js';
import { tryLock } from './lock.js';
import { LOOPBACK, NAMESPACE, readPlan, signatureOf } from './plan.js';
import { isListening } from './ports.js';

const log = pino();
process.on('uncaughtException', (error) => {
  log.fatal(error);
  process.exit(1);
});

const home = locateHome(process.argv[2]);
const plan = readPlan(home);
if (!plan || !tryLock(home, 'worker'))
  throw new Error('No plan to follow, or another worker runs. Use `writ up`.');

// Only a worker that died leaves files here, and their steps start over.
for (const name of readdirSync(home.staging)) rmSync(join(home.staging, name));
// For tests and drills: a module whose default export is called at each fault point.
const { WRIT_FAULTS } = process.env;
const fault: Fault = WRIT_FAULTS ? (await import(WRIT_FAULTS)).default : noFaults;
const parts = await openParts(home, plan.config, Object.values(plan.ports), fault);
const { ledger, artifacts, secrets, policy, tickets, host } = parts;
// Spares the first request the look around the host. A problem is reported to that request.
const warmed = host.choose({ isolation: 'namespaces' }).catch((error) => log.warn(error.message));

Runtime.install({
  shutdownSignals: [],
  logger: new DefaultLogger('WARN', ({ level, message, meta: { error, taskToken, ...meta } = {} }) =>
    log[level === 'ERROR' ? 'error' : 'warn']({ ...meta, err: error }, message),
  ),
});
await poll(() => isListening(plan.ports.temporal));
// Client and worker share the connection, which lets a new workflow skip the task queue.
const connection = await NativeConnection.connect({ address: `${LOOPBACK}:${plan.ports.temporal}` });
const client = new Client({ connection, namespace: NAMESPACE });
await poll(() => client.workflowService.describeNamespace({ namespace: NAMESPACE }).catch(() => undefined));
const engine = new Engine(client);
const leaving = new AbortController();
setMaxListeners(0, leaving.signal);
const deps: Dependencies = { ...parts, wakeTimer: (environment) => engine.wakeTimer(environment) };
await resumeResidents(deps);
const steps = createHostSteps(deps, leaving.signal);
const workers = [
  await createControlWorker(connection, deps, engine, steps),
  ...(await createHostWorkers(connection, deps, steps)),
];
const running = Promise.all(workers.map((worker) => worker.run()));
await Promise.all([warmed, scheduleSweep(client, plan.config.sweep.every)]);

const gateway = createGateway({
  ledger,
  artifacts,
  secrets,
  engine,
  capabilities: listingsOf(plan.config.capabilities),
  issueTicket: (order) => policy.issue(order),
  authenticateTicket: (ticket) => tickets.authenticate(ticket),
  openTunnel: (operation) => openTunnel(deps, operation),
  assertRoom: () => host.assertRoom(),
  health: { status: 'ok', plan: signatureOf(plan) },
  reportError: (error) => log.error(error),
});
// An upload may take longer than Node's five minutes for a request.
const server = serve({
  fetch: gateway.fetch,
  hostname: LOOPBACK,
  port: plan.ports.gateway,
  serverOptions: { requestTimeout: 0 },
});
server.on('connect', (request, socket, head) => serveConnect(gateway, request, socket, head));
await once(server, 'listening');
log.info({ port: plan.ports.gateway }, 'Ready');

await Promise.race([running, once(process, 'SIGTERM')]);
server.close();
leaving.abort();
for (const worker of workers) worker.shutdown();
await running.catch((error) => log.warn(error));
process.exit(0);
