import { randomUUID } from 'node:crypto';
import { logFailure } from '../shared/background-failure.js';
import { hasCode } from '../shared/errors.js';
import { WORKSPACE, WRITABLE_PATHS } from '../shared/fields.js';
import { poll } from '../shared/poll.js';
import {
  type Ending,
  type PersistentEnvironment,
  viewOfEnvironment,
} from '../stores/ledger/environments/persistent-environment.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import { forgetBaseline } from './changes/baseline.js';
import { salvageIfDamaged } from './damage.js';
import type { EnvironmentDependencies, StoppingDependencies } from './dependencies.js';
import { keepsMemory, withFrozen } from './memory/save.js';
import { changesOf, sandboxOfEnvironment, saveVolumesOf, snapshotOf } from './saving.js';

/** The folders that are saved when an environment is destroyed, for each `persistence` setting. */
const savedAtTheEnd = {
  ephemeral: [],
  workspace: [WORKSPACE],
  snapshot: WRITABLE_PATHS,
  memory: WRITABLE_PATHS,
};

/**
 * Finishes stopping an environment: stops all its work, saves its files, and only then releases its sandbox. Safe
 * to run again. If this throws `snapshot_failed`, nothing has been lost.
 */
export async function finishStopping(
  deps: StoppingDependencies,
  environment: PersistentEnvironment,
  ending: Ending,
): Promise<void> {
  // Nothing can resume an environment that was destroyed on request, and a lost one has nothing to save.
  const isResumable = ending.to === 'paused' || ['idle', 'ttl'].includes(ending.reason);
  const savesMemory = keepsMemory(environment) && isResumable && !ending.filesOnly;
  if (savesMemory && (await suspend(deps, environment, ending))) return;
  await cancelWork(deps, environment, { sparesBackground: false });
  await killProcesses(deps, environment);
  // The label of a snapshot without its image makes a resume say that the processes are gone.
  const memory = savesMemory ? { id: randomUUID(), isKept: false } : undefined;
  await saveAndFinish(deps, environment, ending, (paths) => snapshotOf(deps, environment, paths, memory));
}

/**
 * Stops an environment with its processes in a memory image. They are killed only after the ledger has the image, and do
 * not run in between. Returns false if a time limit is due and the memory cannot be saved, so that the limit still holds.
 */
async function suspend(
  deps: StoppingDependencies,
  environment: PersistentEnvironment,
  ending: Ending,
): Promise<boolean> {
  await cancelWork(deps, environment, { sparesBackground: true });
  try {
    await withFrozen(deps, environment, { isKept: false, staysFrozen: true }, (capture) =>
      saveAndFinish(deps, environment, ending, async () => (await capture())()),
    );
  } catch (error) {
    if (hasCode(error, 'sandbox_lost')) return false;
    if (ending.reason === 'request' || !hasCode(error, 'snapshot_failed', 'host_disk_full')) throw error;
    logFailure(`Saving the memory of environment ${environment.key}`)(error);
    return false;
  }
  await killProcesses(deps, environment);
  await poll(async () => (await runningInBackground(deps, environment)).length === 0);
  return true;
}

async function saveAndFinish(
  deps: StoppingDependencies,
  environment: PersistentEnvironment,
  ending: Ending,
  save: (paths: string[]) => Promise<string>,
): Promise<void> {
  const { environments, volumes } = deps.ledger;
  const paths =
    ending.to === 'paused' ? WRITABLE_PATHS : savedAtTheEnd[viewOfEnvironment(environment).persistence];
  let end = ending;
  let snapshot: string | undefined;
  let changes: string | undefined;
  try {
    if (!ending.discard) await salvageIfDamaged(deps, environment);
    if (!ending.discard) await saveVolumesOf(deps, environment);
    if (!ending.discard && paths.length > 0) snapshot = await save(paths);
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

async function cancelWork(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  { sparesBackground }: { sparesBackground: boolean },
): Promise<void> {
  const { operations } = deps.ledger;
  // Cancel each operation instead of killing its process, so that its own steps save its output and artifacts.
  await poll(async () => {
    const acting = (await operations.listActiveIn(environment.key)).filter(
      ({ actionType }) => actionType !== 'environment',
    );
    const background = sparesBackground ? [] : await runningInBackground(deps, environment);
    for (const { tenant, operationId, cancelRequestedAt } of [...acting, ...background])
      if (!cancelRequestedAt) await operations.requestCancel(tenant, operationId);
    return acting.length + background.length === 0;
  });
}

async function runningInBackground(
  { ledger }: EnvironmentDependencies,
  { key, sandboxId }: PersistentEnvironment,
): Promise<Operation[]> {
  return (await ledger.operations.withBackgroundProcesses(key)).filter(
    (owner) => owner.backgroundProcess?.report.running && (owner.sandboxId ?? owner.key) === sandboxId,
  );
}

async function killProcesses(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<void> {
  const { provider, id } = await sandboxOfEnvironment(deps, environment);
  await Promise.all((await provider.processNames(id)).map((name) => provider.kill(id, name)));
}
