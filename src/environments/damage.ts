import { setImmediate } from 'node:timers/promises';
import { writesLost } from '../sandboxes/errors.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { ToolRunner } from '../sandboxes/tool-run.js';
import { hasCode } from '../shared/errors.js';
import { WRITABLE_PATHS } from '../shared/fields.js';
import { isDoubt, type Outcome } from '../shared/outcome.js';
import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { EnvironmentContext, EnvironmentDependencies } from './dependencies.js';
import { sandboxOfEnvironment, snapshotContextOfEnvironment } from './saving.js';
import { rootsOf, takeSnapshot } from './snapshot.js';

// A sandbox is damaged when the host's disk filled up and some of the sandbox's writes were lost. Which files were
// affected cannot be known, so nothing runs there again, and its files never become a snapshot or a volume.

const DAMAGED = "The host's disk filled, and some of the environment's files were lost or damaged.";
const CHECK_EVERY_MS = 60_000;

/**
 * Turns an outcome into a failure if some of the sandbox's disk writes were lost. A persistent environment's
 * cached writes are flushed first, so that a loss shows now.
 */
export async function failIfDamaged(
  context: EnvironmentContext,
  sandbox: Sandbox,
  outcome: Outcome,
): Promise<Outcome> {
  const { provider, id } = sandbox;
  const { environmentKey, sandboxId } = context.operation;
  if (id === sandboxId) await provider.flush(id);
  if (environmentKey) await stopIfLost(context, environmentKey, sandbox);
  if (!(await provider.hasLostWrites(id))) return outcome;
  if (environmentKey) await stopDamaged(context, environmentKey, id);
  if (isDoubt(outcome)) return outcome;
  return {
    ...outcome,
    effect: outcome.effect === 'applied' ? 'partial' : outcome.effect,
    summary: `${outcome.summary}; the host's disk filled`,
    ranToEnd: false,
    error: { code: 'host_disk_full', message: writesLost(id).message },
  };
}

/**
 * Starts to destroy the environment that has this damaged sandbox. The environment's timer workflow does the rest.
 */
export async function stopDamaged(
  deps: EnvironmentDependencies,
  environmentKey: string,
  sandboxId: string,
  problem = DAMAGED,
): Promise<void> {
  const { environments } = deps.ledger;
  const environment = await environments.lookUp(environmentKey);
  if (environment?.sandboxId !== sandboxId || environment.state !== 'ready') return;
  await environments.beginStop(environment, { to: 'destroyed', reason: 'lost' });
  await environments.recordProblem(environment, problem, true);
  await deps.wakeTimer(environment);
}

async function stopIfLost(
  deps: EnvironmentDependencies,
  environmentKey: string,
  { provider, id }: Sandbox,
): Promise<void> {
  const loss = await provider.lossOf(id);
  if (loss) await stopDamaged(deps, environmentKey, id, loss);
}

/**
 * Returns a periodic task that finds environments that were damaged or lost while no action ran in them. The task checks
 * on every call while the host is low on disk, and otherwise once a minute.
 */
export function watchForDamage(deps: EnvironmentDependencies): () => Promise<void> {
  const { host, ledger } = deps;
  let nextCheckAt = 0;
  return async () => {
    const { isLowOnDisk } = host;
    if (isLowOnDisk) nextCheckAt = 0;
    if (Date.now() < nextCheckAt) return;
    for (const placed of await ledger.environments.needingTimers()) {
      if (placed.host !== host.settings.id) continue;
      const provider = await host.provider(placed.provider);
      if (await provider.hasLostWrites(placed.sandboxId))
        await stopDamaged(deps, placed.key, placed.sandboxId);
      await stopIfLost(deps, placed.key, { provider, id: placed.sandboxId });
      await setImmediate();
    }
    if (!isLowOnDisk) nextCheckAt = Date.now() + CHECK_EVERY_MS;
  };
}

/**
 * If a stopping environment's sandbox is damaged, saves what can still be read and throws `sandbox_lost`. The
 * saved archive's URI appears only in the environment's `problem` message. It does not become the
 * environment's snapshot, so a resume never restores damaged files.
 */
export async function salvageIfDamaged(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<void> {
  const { provider, id } = await sandboxOfEnvironment(deps, environment);
  if (!(await provider.hasLostWrites(id))) return;
  const tools: ToolRunner = (spec) =>
    provider.tool(id, {
      ...spec,
      script: `export TAR_OPTIONS=--ignore-failed-read; ${spec.script}`,
      acceptsDamage: true,
    });
  const snapshots = { ...(await snapshotContextOfEnvironment(deps, environment)), tools };
  const label = { roots: rootsOf(WRITABLE_PATHS), manifest: environment.manifest };
  const remains = await takeSnapshot(snapshots, label, 'damaged files').then(
    ({ uri }) => `What could still be read is in ${uri}: check each file before you use it.`,
    (error) => (hasCode(error, 'snapshot_failed') ? error.message : Promise.reject(error)),
  );
  await deps.ledger.environments.recordProblem(environment, `${DAMAGED} ${remains}`, true);
  throw writesLost(id);
}
