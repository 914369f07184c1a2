import { hasCode } from '../shared/errors.js';
import { WORKSPACE, WRITABLE_PATHS } from '../shared/fields.js';
import { poll } from '../shared/poll.js';
import {
  type Ending,
  type PersistentEnvironment,
  viewOfEnvironment,
} from '../stores/ledger/environments/persistent-environment.js';
import { salvageIfDamaged } from './damage.js';
import type { EnvironmentDependencies } from './dependencies.js';
import { sandboxOfEnvironment, saveVolumesOf, snapshotOf } from './saving.js';

const savedAtTheEnd = { ephemeral: [], workspace: [WORKSPACE], snapshot: WRITABLE_PATHS };

/**
 * Takes an environment that is `stopping` to its end: it stops all work, saves, and only then lets go
 * of the sandbox. Safe to run again. It throws `snapshot_failed` with nothing lost.
 */
export async function finishStopping(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  ending: Ending,
): Promise<void> {
  const { environments, volumes } = deps.ledger;
  await stopWork(deps, environment);
  const paths =
    ending.to === 'paused' ? WRITABLE_PATHS : savedAtTheEnd[viewOfEnvironment(environment).persistence];
  let end = ending;
  let snapshot: string | undefined;
  try {
    if (!ending.discard) await salvageIfDamaged(deps, environment);
    if (!ending.discard) await saveVolumesOf(deps, environment);
    if (!ending.discard && paths.length > 0) snapshot = await snapshotOf(deps, environment, paths);
  } catch (error) {
    if (!hasCode(error, 'sandbox_lost')) throw error;
    end = { to: 'destroyed', reason: 'lost' };
    snapshot = environment.snapshot;
  }
  await volumes.release(environment.sandboxId);
  await environments.finishStop(environment, end, snapshot);
}

async function stopWork(deps: EnvironmentDependencies, environment: PersistentEnvironment): Promise<void> {
  const { operations } = deps.ledger;
  // Each is cancelled through its own steps, which save its output and its artifacts.
  await poll(async () => {
    const acting = (await operations.busyIn(environment.key)).filter(
      ({ actionType }) => actionType !== 'environment',
    );
    const left = (await operations.withBackgroundProcesses(environment.key)).filter(
      ({ backgroundProcess }) => backgroundProcess?.report.running,
    );
    for (const { tenant, operationId, cancelRequestedAt } of [...acting, ...left])
      if (!cancelRequestedAt) await operations.requestCancel(tenant, operationId);
    return acting.length + left.length === 0;
  });
  const { provider, id } = await sandboxOfEnvironment(deps, environment);
  await Promise.all((await provider.processNames(id)).map((name) => provider.kill(id, name)));
}
