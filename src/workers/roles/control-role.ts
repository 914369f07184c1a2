import type { Worker } from '@temporalio/worker';
import type { StepRunner } from '../../activities/step-runner.js';
import type { ControlDependencies } from '../../operation/dependencies.js';
import { placeNext } from '../../scheduling/queue.js';
import { resetOutdatedWorkflows } from '../reset-workflows.js';
import { RETRY_AWAY_EVERY_MS, retryStepsOfAwayHosts } from '../retry-steps.js';
import { scheduleSweep } from '../sweep-schedule.js';
import { createControlWorker } from '../temporal-workers.js';
import { HostWatch, WATCH_EVERY_MS } from './host-watch.js';
import { type RoleContext, repeatInBackground } from './role.js';

/** The audit log is signed at least this often, whatever `sweep.every` is. */
const LONGEST_UNSIGNED_MS = 3_600_000;
const RESET_CHECK_EVERY_MS = 10_000;

/**
 * The control role: runs workflows, admits and settles operations, assigns them to hosts, and signs the audit log. Any
 * number of control workers may run.
 */
export async function startControl(
  context: RoleContext,
  deps: ControlDependencies,
  runner?: StepRunner,
): Promise<Worker> {
  const { config, temporal, engine, log, shuttingDown } = context;
  const { ledger, signer, quotas } = deps;
  const worker = await createControlWorker(temporal, deps, engine, runner);
  await scheduleSweep(temporal.client, config.sweep.every);

  // After the first success, each later call only reads a setting.
  repeatInBackground(
    context,
    'Resetting outdated workflows',
    () => resetOutdatedWorkflows(context),
    RESET_CHECK_EVERY_MS,
  );
  repeatInBackground(context, 'Placing operations', async () => {
    const placed = await placeNext(ledger, quotas, shuttingDown);
    // The signal is not awaited. A workflow that misses it finds its host by polling.
    for (const operation of placed) engine.signalMoved(operation).catch((error) => log.warn(error));
  });
  const signLogs = async (): Promise<void> => {
    for (const tenant of await ledger.audit.tenants({ unsigned: true }))
      await signer
        .checkpoint(ledger.audit, tenant)
        .catch((error) => log.error({ err: error }, `Tenant ${tenant} got no checkpoint`));
  };
  repeatInBackground(
    context,
    'Signing the audit log',
    signLogs,
    Math.min(config.sweep.every, LONGEST_UNSIGNED_MS),
  );
  if (config.ledger.postgres) {
    const watch = new HostWatch(context);
    repeatInBackground(context, 'Watching the hosts', () => watch.check(), WATCH_EVERY_MS);
    if (temporal.isExternal)
      repeatInBackground(
        context,
        "Retrying an away host's steps",
        () => retryStepsOfAwayHosts(context),
        RETRY_AWAY_EVERY_MS,
      );
  }
  return worker;
}
