import { budgetSchema, environmentSchema } from '../request/environment.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { WRITABLE_PATHS } from '../shared/fields.js';
import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { EnvironmentDependencies } from './dependencies.js';
import { lockfilesOf } from './manifest.js';
import { rootsOf, type SnapshotContext, takeSnapshot } from './snapshot.js';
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
): Promise<string> {
  const snapshots = await snapshotContextOfEnvironment(deps, environment);
  const manifest = environment.manifest && {
    ...environment.manifest,
    lockfiles: await lockfilesOf(snapshots.tools),
  };
  return (await takeSnapshot(snapshots, { roots: rootsOf(paths), manifest }, 'snapshot')).uri;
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
