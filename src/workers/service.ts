import { once, setMaxListeners } from 'node:events';
import { StepRunner } from '../activities/step-runner.js';
import { Engine } from '../gateway/engine.js';
import type { ControlDependencies } from '../operation/dependencies.js';
import { type Fault, noFaults } from '../shared/faults.js';
import { openLog } from './log.js';
import { openParts, type PartsOptions } from './parts.js';
import { startControl } from './roles/control-role.js';
import { startGateway } from './roles/gateway-role.js';
import { startHost } from './roles/host-role.js';
import type { RoleContext } from './roles/role.js';
import { registerLabels } from './telemetry/search-attributes.js';
import { openTelemetry } from './telemetry/telemetry.js';
import { connectTemporal } from './temporal-connection.js';

const LEAVE_WITHIN_MS = 6000;

export interface ServiceOptions extends Omit<PartsOptions, 'fault'> {
  temporalAddress: string;
  temporalWithinMs: number;
  /** Resolves once Temporal is listening. */
  temporalListens?(): Promise<unknown>;
  gatewayPort: number;
  /** The body of the /healthz response. */
  health: object;
  onReady?(): Promise<void>;
}

/** Runs one Writ process in the given roles until it gets a stop signal, and then exits. */
export async function runService(order: ServiceOptions): Promise<never> {
  const log = openLog();
  await serve(order, log).catch((error) => {
    log.fatal(error);
    process.exit(1);
  });
  process.exit(0);
}

async function serve(order: ServiceOptions, log: RoleContext['log']): Promise<void> {
  const { config, roles } = order;
  // For tests and drills: a module whose default export is called at each fault point.
  const { WRIT_FAULTS } = process.env;
  const fault: Fault = WRIT_FAULTS ? (await import(WRIT_FAULTS)).default : noFaults;
  const parts = await openParts({ ...order, fault });
  await order.temporalListens?.();
  const temporal = await connectTemporal(order.temporalAddress, config.temporal, order.temporalWithinMs, log);
  const engine = new Engine(temporal.client);
  const leaving = new AbortController();
  setMaxListeners(0, leaving.signal);
  const telemetry = await openTelemetry(parts.ledger, config.telemetry, log);
  const deps: RoleContext['deps'] = {
    ...parts,
    telemetry,
    wakeTimer: (environment) => engine.wakeTimer(environment),
    wakeReconciliation: (operation) => engine.reconcile(operation),
  };
  const context: RoleContext = { ...order, fault, deps, temporal, engine, log, leaving: leaving.signal };

  const isHost = roles.includes('host');
  const control: ControlDependencies | undefined = roles.includes('control')
    ? { ...deps, quotas: config.quotas, isHost, hasLabels: await registerLabels(context) }
    : undefined;
  const runner = isHost ? new StepRunner(deps, leaving.signal) : undefined;
  const [host, controlWorker] = await Promise.all([
    runner && startHost(context, runner),
    control && startControl(context, control, runner),
  ]);
  const workers = [...(host?.workers ?? []), ...(controlWorker ? [controlWorker] : [])];
  const running = workers.map((worker) => worker.run());
  const server = roles.includes('gateway')
    ? await startGateway(context, order.gatewayPort, order.health)
    : undefined;
  await order.onReady?.();
  log.info({ roles, port: server && order.gatewayPort }, 'Ready');

  await Promise.race([
    ...running,
    ...(host ? [host.dismissed] : []),
    once(process, 'SIGTERM'),
    once(process, 'SIGINT'),
  ]);
  setTimeout(() => process.exit(0), LEAVE_WITHIN_MS);
  server?.close();
  leaving.abort();
  for (const worker of workers) worker.shutdown();
  await Promise.all([...running, host?.leave()]).catch((error) => log.warn(error));
  await telemetry.flush();
}
