import { hasCode } from '../shared/errors.js';
import { WORKSPACE, WRITABLE_PATHS } from '../shared/fields.js';
import { poll } from '../shared/poll.js';
import {
  type Ending,
  type PersistentEnvironment,
  viewOfEnvironment,
} from '../stores/ledger/environments/persistent-environment.js';
import { forgetBaseline } from './changes/baseline.js';
import { salvageIfDamaged } from './damage.js';
import type { EnvironmentDependencies, StoppingDependencies } from './dependencies.js';
import { changesOf, sandboxOfEnvironment, saveVolumesOf, snapshotOf } from './saving.js';

/** The folders that are saved when an environment is destroyed, for each `persistence` setting. */
const savedAtTheEnd = { ephemeral: [], workspace: [WORKSPACE], snapshot: WRITABLE_PATHS };

/**
 * Finishes stopping an environment: stops all its work, saves its files, and only then releases its sandbox. Safe
 * to run again. If this throws `snapshot_failed`, nothing has been lost.
 */
export async function finishStopping(
  deps: StoppingDependencies,
  environment: PersistentEnvironment,
  ending: Ending,
): Promise<void> {
  const { environments, volumes } = deps.ledger;
  await stopWork(deps, environment);
  const paths =
    ending.to === 'paused' ? WRITABLE_PATHS : savedAtTheEnd[viewOfEnvironment(environment).persistence];
  let end = ending;
  let snapshot: string | undefined;
  let changes: string | undefined;
  try {
    if (!ending.discard) await salvageIfDamaged(deps, environment);
    if (!ending.discard) await saveVolumesOf(deps, environment);
    if (!ending.discard && paths.length > 0) snapshot = await snapshotOf(deps, environment, paths);
    if (snapshot && environment.manifest?.baseline)
      changes = (await changesOf(deps, environment, await deps.secretsOf(environment))).uri;
  } catch (error) {
    if (!hasCode(error, 'sandbox_lost')) throw error;
    end = { to: 'destroyed', reason: 'lost' };
    snapshot = environment.snapshot;
  }
  await volumes.release(environment.sandboxId);
  forgetBaseline(environment.sandboxId);
  await environments.finishStop(environment, end, snapshot, changes);
}

async function stopWork(deps: EnvironmentDependencies, environment: PersistentEnvironment): Promise<void> {
  const { operations } = deps.ledger;
  // Cancel each operation instead of killing its process, so that its own steps save its output and artifacts.
  await poll(async () => {
    const acting = (await operations.listActiveIn(environment.key)).filter(
      ({ actionType }) => actionType !== 'environment',
    );
    const background = (await operations.withBackgroundProcesses(environment.key)).filter(
      ({ backgroundProcess }) => backgroundProcess?.report.running,
    );
    for (const { tenant, operationId, cancelRequestedAt } of [...acting, ...background])
      if (!cancelRequestedAt) await operations.requestCancel(tenant, operationId);
    return acting.length + background.length === 0;
  });
  const { provider, id } = await sandboxOfEnvironment(deps, environment);
  await Promise.all((await provider.processNames(id)).map((name) => provider.kill(id, name)));
}
