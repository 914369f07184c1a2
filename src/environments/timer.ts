import { hasCode } from '../shared/errors.js';
import type { EnvironmentReference } from '../shared/temporal-names.js';
import {
  type PersistentEnvironment,
  stateAfterTimeLimit,
  viewOfEnvironment,
} from '../stores/ledger/environments/persistent-environment.js';
import type { EnvironmentDependencies, StoppingDependencies } from './dependencies.js';
import { hasProcesses } from './has-processes.js';
import { sandboxOfEnvironment, withEnvironmentLock } from './saving.js';
import { finishStopping } from './stopping.js';

const CHECK_AGAIN_MS = 1000;
const WAIT_FOR_SPACE_MS = 10_000;
const SAVE_AGAIN_MS = 600_000;

/**
 * Stops an environment that has expired or been idle too long, and destroys its sandbox. Returns how many
 * milliseconds to wait before the next check, or undefined when the timer is finished.
 */
export function enforceLifetime(
  deps: StoppingDependencies,
  { key, sandboxId }: EnvironmentReference,
): Promise<number | undefined> {
  const { environments } = deps.ledger;
  return withEnvironmentLock(deps, key, async () => {
    let environment = await environments.get(key);
    if (environment.sandboxId !== sandboxId) return undefined;
    if (environment.state === 'ready') {
      const waitMs = await beginStopIfDue(deps, environment);
      if (waitMs !== undefined) return waitMs;
      environment = await environments.get(key);
    }
    try {
      if (environment.ending) await finishStopping(deps, environment, environment.ending);
    } catch (error) {
      if (!hasCode(error, 'snapshot_failed', 'host_disk_full')) throw error;
      await environments.recordProblem(environment, error.message, true);
      return error.code === 'host_disk_full' ? WAIT_FOR_SPACE_MS : SAVE_AGAIN_MS;
    }
    if (await environments.needsSandbox(key, sandboxId)) return CHECK_AGAIN_MS;
    await (await sandboxOfEnvironment(deps, environment)).provider.destroy(sandboxId);
    return undefined;
  });
}

/**
 * Starts to stop an expired or idle environment, and returns undefined. Otherwise returns the milliseconds
 * until the next check.
 */
async function beginStopIfDue(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<number | undefined> {
  const { environments } = deps.ledger;
  const idleMs = 1000 * viewOfEnvironment(environment).idleSeconds;
  const leftMs = environment.expiresAt
    ? Date.parse(environment.expiresAt) - Date.now()
    : Number.POSITIVE_INFINITY;
  if (leftMs <= 0) {
    await environments.beginStop(environment, { to: stateAfterTimeLimit(environment), reason: 'ttl' });
    return undefined;
  }
  const idleInMs = Date.parse(environment.activeAt) + idleMs - Date.now();
  if (idleInMs > 0) return Math.min(idleInMs, leftMs);
  if (!(await hasProcesses(deps, environment)) && (await environments.beginIdleStop(environment)))
    return undefined;
  await environments.touch(environment.key);
  return Math.min(idleMs, leftMs);
}
