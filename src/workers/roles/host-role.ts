import { setTimeout as sleep } from 'node:timers/promises';
import type { Worker } from '@temporalio/worker';
import type { StepRunner } from '../../activities/step-runner.js';
import { watchForDamage } from '../../environments/damage.js';
import { thawAfterRestart } from '../../environments/memory/save.js';
import { resumeBackgroundProcesses } from '../../operation/background-processes.js';
import { openTunnel } from '../../operation/tunnels.js';
import { giveUpHost } from '../../scheduling/host-failover.js';
import { withDeadline } from '../../shared/deadline.js';
import { WritError } from '../../shared/errors.js';
import type { Offer } from '../../shared/placement.js';
import { now } from '../../stores/ledger/database/tables.js';
import type { HostReport } from '../../stores/ledger/hosts.js';
import { retryStepsOfLastWorker } from '../retry-steps.js';
import { createHostWorkers } from '../temporal-workers.js';
import { type RoleContext, repeatInBackground } from './role.js';

const HEARTBEAT_EVERY_MS = 2000;
const DIAGNOSE_EVERY_MS = 30_000;
const DRAIN_POLL_MS = 250;

export interface HostRole {
  workers: Worker[];
  /** Rejects if the control workers have declared this host lost, or another worker has taken its id. */
  declaredLost: Promise<never>;
  /** Takes no more operations, and waits up to `host.drainFor` for those that this host has. */
  drain(): Promise<void>;
  /**
   * Call this at shutdown. Marks the host as away, so that no new operation is assigned to it while the
   * worker is down.
   */
  leave(): Promise<void>;
}

/**
 * The host role: runs the steps that touch a sandbox or a target, and reports this machine's providers and slots to the
 * ledger.
 */
export async function startHost(context: RoleContext, runner: StepRunner): Promise<HostRole> {
  const { config, deps, temporal, log, shuttingDown } = context;
  const { ledger, host } = deps;
  const { id } = host.settings;
  const isShared = config.ledger.postgres !== undefined;
  // Load and inspect the sandbox provider now, so that the first request need not wait for that. A failure is
  // only logged: a request that needs a sandbox tries again, and reports the error.
  const warmed = host.choose({ isolation: 'namespaces' }).catch((error) => log.warn(error.message));
  // Report the providers to the ledger only in a multi-machine setup. On a single machine, admission asks
  // them directly, so a provider that is never needed is never loaded.
  let offers: Offer[] = isShared ? await host.offers() : [];
  const startedAt = now();
  let { slots } = config.host;
  const report = (): HostReport => ({
    id,
    name: config.host.name,
    slots,
    offers,
    isLowOnDisk: isShared && host.isLowOnDisk,
    startedAt,
  });

  // If this host was declared lost, finish its failover first: the control worker may have stopped halfway.
  if (['lost', 'gone'].includes((await ledger.hosts.find(id))?.state ?? '')) await giveUpHost(ledger, id);
  await resumeBackgroundProcesses(deps);
  await thawAfterRestart(deps);
  if (temporal.isExternal) await retryStepsOfLastWorker(context);
  const workers = await createHostWorkers(temporal, deps, runner, config.host.slots);
  await Promise.all([warmed, ledger.hosts.register(report())]);
  repeatInBackground(context, 'Looking for damaged environments', watchForDamage(deps), HEARTBEAT_EVERY_MS);

  const declaredLost = new Promise<never>((_, reject) => {
    if (!isShared) return;
    const beat = async (): Promise<void> => {
      if (await ledger.hosts.heartbeat(report())) return;
      reject(
        new WritError(
          'host_unreachable',
          'This host was given up as lost, or another worker has taken its id. Start it again.',
        ),
      );
    };
    const diagnose = async (): Promise<void> => {
      offers = await host.offers();
    };
    const open = async (key: string): ReturnType<typeof openTunnel> =>
      openTunnel(deps, await ledger.operations.get(key));
    repeatInBackground(context, 'A heartbeat', beat, HEARTBEAT_EVERY_MS);
    repeatInBackground(context, 'Diagnosing the providers', diagnose, DIAGNOSE_EVERY_MS);
    repeatInBackground(context, 'Opening a tunnel', () => ledger.tunnels.serveNext(id, open, shuttingDown));
  });
  return {
    workers,
    declaredLost,
    async drain() {
      if (!isShared || config.host.drainFor === 0) return;
      // Unlike `writ host drain`, offering no slots ends by itself when the next worker registers.
      slots = 0;
      const finish = async (): Promise<void> => {
        await ledger.hosts.heartbeat(report());
        do await sleep(DRAIN_POLL_MS);
        while ((await ledger.hosts.list()).find((one) => one.id === id)?.running);
      };
      log.info('Draining');
      await withDeadline(finish(), config.host.drainFor).then(
        () => log.info('Drained'),
        (error) =>
          log.warn({ err: error }, 'Stopping before the drain is complete. The next worker takes over'),
      );
    },
    async leave() {
      const own = isShared ? await ledger.hosts.find(id) : undefined;
      if (own?.state === 'up' && own.startedAt === startedAt) await ledger.hosts.mark(own, 'away');
    },
  };
}
