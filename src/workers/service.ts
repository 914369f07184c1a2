import { setMaxListeners } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { setFlagsFromString } from 'node:v8';
import { StepRunner } from '../activities/step-runner.js';
import { gatewayUrlOf } from '../config/gateway-url.js';
import { Engine } from '../gateway/engine.js';
import type { ControlDependencies } from '../operation/dependencies.js';
import { withDeadline } from '../shared/deadline.js';
import { type Fault, noFaults } from '../shared/faults.js';
import { sha256 } from '../shared/fingerprint.js';
import { type BaseOptions, openBaseDependencies } from './base-dependencies.js';
import { openLog } from './log.js';
import { startControl } from './roles/control-role.js';
import { startGateway } from './roles/gateway-role.js';
import { startHost } from './roles/host-role.js';
import type { RoleContext } from './roles/role.js';
import { outdatedError, RollingUpgrade } from './rolling-upgrade.js';
import { registerSearchAttributes } from './telemetry/search-attributes.js';
import { openTelemetry } from './telemetry/telemetry.js';
import { connectTemporal } from './temporal-connection.js';
import { workflowBundle } from './temporal-workers.js';

const SHUTDOWN_WITHIN_MS = 6000;
const LEAVE_WITHIN_MS = 1000;
const ANSWER_WITHIN_MS = 4000;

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
  // Most code runs once for each operation, so V8 would interpret it for the first few hundred operations.
  setFlagsFromString('--always-sparkplug');
  const log = openLog();
  const { postgres } = options.config.ledger;
  const fail = (error: unknown): never => {
    log.fatal(error);
    process.exit(1);
  };
  const upgrade = postgres
    ? await RollingUpgrade.join(postgres, options.roles.includes('host'), log).catch(fail)
    : undefined;
  void upgrade?.migrated.then(() => fail(outdatedError()));
  await serve(options, log, upgrade)
    .finally(() => upgrade && withDeadline(upgrade.leave(), LEAVE_WITHIN_MS).catch(() => {}))
    .catch(fail);
  process.exit(0);
}

async function serve(
  options: ServiceOptions,
  log: RoleContext['log'],
  upgrade?: RollingUpgrade,
): Promise<void> {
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
  await upgrade?.begin(roles.includes('control') ? sha256(workflowBundle(temporal).code) : null);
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
    upgrade,
    shuttingDown: shuttingDown.signal,
  };

  const isHost = roles.includes('host');
  const gatewayUrl = config.gateway.url ?? gatewayUrlOf(config.gateway.listen, options.gatewayPort);
  const control: ControlDependencies | undefined = roles.includes('control')
    ? {
        ...deps,
        quotas: config.quotas,
        isHost,
        gatewayUrl,
        hasLabels: await registerSearchAttributes(context),
      }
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

  const failures = [...running, ...(host ? [host.declaredLost] : [])];
  const signalled = new Promise((resolve) => process.on('SIGTERM', resolve).once('SIGINT', resolve));
  const superseded = upgrade ? [upgrade.superseded.then(() => 'superseded')] : [];
  const isSuperseded = (await Promise.race([...failures, signalled, ...superseded])) === 'superseded';
  await Promise.race([...failures, host?.drain()]);
  setTimeout(() => process.exit(isSuperseded ? 1 : 0), SHUTDOWN_WITHIN_MS);
  const answered = new Promise((resolve) => server?.close(resolve));
  // A gateway on its own has others to take new requests, so it first answers those that it has begun.
  if (roles.join() === 'gateway') await Promise.race([answered, sleep(ANSWER_WITHIN_MS)]);
  shuttingDown.abort();
  for (const worker of workers) worker.shutdown();
  await Promise.all([...running, host?.leave()]).catch((error) => log.warn(error));
  await Promise.all([telemetry.flush(), base.mcpSessions.close(), base.host.close()]);
  if (isSuperseded) throw outdatedError();
}
