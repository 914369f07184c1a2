import { setTimeout as sleep } from 'node:timers/promises';
import { logFailure } from '../shared/background-failure.js';
import { withDeadline } from '../shared/deadline.js';
import type { GatewayDependencies } from './dependencies.js';

const CHECK_TIMEOUT_MS = 2000;
/**
 * The least time between two runs of a check. /readyz needs no token, so this limits the load it can cause.
 */
const MIN_INTERVAL_MS = 500;
/** A hung check is abandoned after this long, so that a new check can see that the service has recovered. */
const ABANDON_AFTER_MS = 10_000;

type Readiness = Record<'ledger' | 'artifacts' | 'temporal' | 'host', boolean>;

/** Returns a function that checks each service that an operation needs, and reports which of them work. */
export function readinessCheck({
  ledger,
  engine,
  probeArtifactStore,
}: GatewayDependencies): () => Promise<Readiness> {
  const tryLedger = sharedCheck('the ledger', () =>
    ledger.settings.set('probedAt', new Date().toISOString()),
  );
  const tryArtifacts = sharedCheck('the artifact store', probeArtifactStore);
  const tryTemporal = sharedCheck('Temporal', () => engine.assertReachable());
  const tryHosts = sharedCheck('the hosts', async () => {
    if (!(await ledger.hosts.all()).some(({ state }) => state === 'up')) throw new Error('No host is up');
  });
  return async () => {
    const [ledger, artifacts, temporal, host] = await Promise.all([
      tryLedger(),
      tryArtifacts(),
      tryTemporal(),
      tryHosts(),
    ]);
    return { ledger, artifacts, temporal, host };
  };
}

/**
 * Wraps `work` as a check that returns whether it succeeded in time. Concurrent callers share one run, and a
 * later caller starts a new run, so no result is stale.
 */
function sharedCheck(part: string, work: () => Promise<void>): () => Promise<boolean> {
  let current: Promise<void> | undefined;
  let startedAt = Number.NEGATIVE_INFINITY;
  const tryOnce = async (): Promise<void> => {
    await sleep(Math.max(0, startedAt + MIN_INTERVAL_MS - performance.now()));
    startedAt = performance.now();
    await withDeadline(work(), ABANDON_AFTER_MS);
  };
  return async () => {
    current ??= tryOnce().finally(() => {
      current = undefined;
    });
    try {
      await withDeadline(current, MIN_INTERVAL_MS + CHECK_TIMEOUT_MS);
      return true;
    } catch (error) {
      logFailure(`The readiness check of ${part}`)(error);
      return false;
    }
  };
}
