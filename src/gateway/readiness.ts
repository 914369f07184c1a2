import { setTimeout as sleep } from 'node:timers/promises';
import { logFailure } from '../shared/background-failure.js';
import { withDeadline } from '../shared/deadline.js';
import type { GatewayDependencies } from './dependencies.js';

const ANSWER_WITHIN_MS = 2000;
/** Anyone may ask, so this bounds what the checks cost. */
const MIN_INTERVAL_MS = 500;
/** A check that hangs must not hide a recovery for longer. */
const ABANDON_AFTER_MS = 10_000;

type Readiness = Record<'ledger' | 'artifacts' | 'temporal' | 'host', boolean>;

/** Gives a function that tries each part that an operation needs, and says which work. */
export function readinessCheck({
  ledger,
  engine,
  probeArtifactStore,
}: GatewayDependencies): () => Promise<Readiness> {
  const tryLedger = sharedCheck('the ledger', () =>
    ledger.settings.set('probedAt', new Date().toISOString()),
  );
  const tryArtifacts = sharedCheck('the artifact store', probeArtifactStore);
  const tryTemporal = sharedCheck('Temporal', () => engine.assertAnswers());
  const tryHosts = sharedCheck('the hosts', async () => {
    if (!(await ledger.hosts.all()).some(({ state }) => state === 'up')) throw new Error('None is up');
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

/** Callers who ask at the same time share one try. No result is kept, so none is stale. */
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
      await withDeadline(current, MIN_INTERVAL_MS + ANSWER_WITHIN_MS);
      return true;
    } catch (error) {
      logFailure(`The readiness check of ${part}`)(error);
      return false;
    }
  };
}
