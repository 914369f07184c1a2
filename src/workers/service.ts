import { once, setMaxListeners } from 'node:events';
import { StepRunner } from '../activities/step-runner.js';
import { gatewayUrlOf } from '../config/gateway-url.js';
import { Engine } from '../gateway/engine.js';
import type { ControlDependencies } from '../operation/dependencies.js';
import { type Fault, noFaults } from '../shared/faults.js';
import { type BaseOptions, openBaseDependencies } from './base-dependencies.js';
import { openLog } from './log.js';
import { startControl } from './roles/control-role.js';
import { startGateway } from './roles/gateway-role.js';
import { startHost } from './roles/host-role.js';
import type { RoleContext } from './roles/role.js';
import { registerLabels } from './telemetry/search-attributes.js';
import { openTelemetry } from './telemetry/telemetry.js';
import { connectTemporal } from './temporal-connection.js';

const SHUTDOWN_WITHIN_MS = 6000;

export interface ServiceOptions extends Omit<BaseOptions, 'fault'> {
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
export async function runService(options: ServiceOptions): Promise<never> {
  const log = openLog();
  await serve(options, log).catch((error) => {
    log.fatal(error);
    process.exit(1);
  });
  process.exit(0);
}

async function serve(options: ServiceOptions, log: RoleContext['log']): Promise<void> {
  const { config, roles } = options;
  // For tests and drills: a module whose default export is called at each fault point.
  const { WRIT_FAULTS } = process.env;
  const fault: Fault = WRIT_FAULTS ? (await import(WRIT_FAULTS)).default : noFaults;
  const base = await openBaseDependencies({ ...options, fault });
  await options.temporalListens?.();
  const temporal = await connectTemporal(
    options.temporalAddress,
    config.temporal,
    options.temporalWithinMs,
    log,
  );
  const engine = new Engine(temporal.client, base.ledger);
  const shuttingDown = new AbortController();
  setMaxListeners(0, shuttingDown.signal);
  const telemetry = await openTelemetry(base.ledger, config.telemetry, log);
  const deps: RoleContext['deps'] = {
    ...base,
    telemetry,
    wakeTimer: (environment) => engine.wakeTimer(environment),
    wakeReconciliation: (operation) => engine.reconcile(operation),
  };
  const context: RoleContext = {
    ...options,
    fault,
    deps,
    temporal,
    engine,
    log,
    shuttingDown: shuttingDown.signal,
  };

  const isHost = roles.includes('host');
  const gatewayUrl = config.gateway.url ?? gatewayUrlOf(config.gateway.listen, options.gatewayPort);
  const control: ControlDependencies | undefined = roles.includes('control')
    ? { ...deps, quotas: config.quotas, isHost, gatewayUrl, hasLabels: await registerLabels(context) }
    : undefined;
  const runner = isHost ? new StepRunner(deps, shuttingDown.signal) : undefined;
  const [host, controlWorker] = await Promise.all([
    runner && startHost(context, runner),
    control && startControl(context, control, runner),
  ]);
  const workers = [...(host?.workers ?? []), ...(controlWorker ? [controlWorker] : [])];
  const running = workers.map((worker) => worker.run());
  const server = roles.includes('gateway')
    ? await startGateway(context, options.gatewayPort, options.health)
    : undefined;
  await options.onReady?.();
  log.info({ roles, port: server && options.gatewayPort }, 'Ready');

  await Promise.race([
    ...running,
    ...(host ? [host.declaredLost] : []),
    once(process, 'SIGTERM'),
    once(process, 'SIGINT'),
  ]);
  setTimeout(() => process.exit(0), SHUTDOWN_WITHIN_MS);
  server?.close();
  shuttingDown.abort();
  for (const worker of workers) worker.shutdown();
  await Promise.all([...running, host?.leave()]).catch((error) => log.warn(error));
  await Promise.all([telemetry.flush(), base.mcpSessions.close()]);
}
