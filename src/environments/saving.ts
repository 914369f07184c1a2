import { budgetSchema, environmentSchema } from '../request/environment.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { notTracked } from '../shared/changes/errors.js';
import { WRITABLE_PATHS } from '../shared/fields.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import { type Captured, captureChanges } from './changes/capture.js';
import type { ChangesContext } from './changes/context.js';
import type { EnvironmentDependencies } from './dependencies.js';
import { lockfilesOf } from './manifest.js';
import { type Label, rootsOf, type SnapshotContext, takeSnapshot } from './snapshot.js';
import { saveVolumes } from './volumes.js';

export function snapshotContextOf(
  { artifacts, host }: EnvironmentDependencies,
  tenant: string,
  { provider, id }: Sandbox,
  diskMb: number,
): SnapshotContext {
  return { artifacts, host, tenant, diskMb, tools: (spec) => provider.tool(id, spec) };
}

export async function sandboxOfEnvironment(
  { host }: EnvironmentDependencies,
  { provider, sandboxId }: PersistentEnvironment,
): Promise<Sandbox> {
  return { provider: await host.provider(provider), id: sandboxId };
}

export async function snapshotContextOfEnvironment(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<SnapshotContext> {
  const { diskMb } = budgetSchema.parse(environment.spec.resourceBudget);
  return snapshotContextOf(deps, environment.tenant, await sandboxOfEnvironment(deps, environment), diskMb);
}

/** Takes a snapshot of these folders of the environment, and returns its URI. */
export async function snapshotOf(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  paths = WRITABLE_PATHS,
  memory?: Label['memory'],
): Promise<string> {
  const snapshots = await snapshotContextOfEnvironment(deps, environment);
  const manifest = environment.manifest && {
    ...environment.manifest,
    lockfiles: await lockfilesOf(snapshots.tools),
  };
  return (await takeSnapshot(snapshots, { roots: rootsOf(paths), manifest, memory }, 'snapshot')).uri;
}

export function changesContextOf(
  { artifacts }: Pick<EnvironmentDependencies, 'artifacts'>,
  tenant: string,
  { provider, id }: Sandbox,
  known: KnownSecrets,
): ChangesContext {
  return { artifacts, tenant, sandboxId: id, known, tools: (spec) => provider.tool(id, spec) };
}

/** Stores what has changed in the environment's workspace. A file with one of the `known` secrets is quarantined. */
export async function changesOf(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
  known: KnownSecrets,
): Promise<Captured> {
  const { key, tenant, environmentId, manifest, lostAt } = environment;
  const [baseline] = manifest?.baseline ?? [];
  if (!baseline) throw notTracked(`Environment ${environmentId}`);
  const context = changesContextOf(deps, tenant, await sandboxOfEnvironment(deps, environment), known);
  // A lost environment goes back to an older snapshot. It gets a new lineage, or `writ apply` would take the
  // missing work for a change and remove that work from the user's folder too.
  return captureChanges(context, baseline, lostAt ? `${key} ${lostAt}` : key);
}

/** Saves each volume that the environment's sandbox has locked for writing. */
export async function saveVolumesOf(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<void> {
  const { volumes } = environmentSchema.parse(environment.spec.environment);
  await saveVolumes(
    deps.ledger,
    await snapshotContextOfEnvironment(deps, environment),
    volumes,
    environment.sandboxId,
  );
}

/** Runs `work` while no other change to the environment runs in this worker. */
export function withEnvironmentLock<T>(
  { mutex }: EnvironmentDependencies,
  environmentKey: string,
  work: () => Promise<T>,
): Promise<T> {
  return mutex.take(`environment ${environmentKey}`, work);
}
