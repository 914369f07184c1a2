import { budgetSchema, environmentSchema } from '../request/environment.js';
import { WRITABLE_PATHS } from '../shared/fields.js';
import type { LastingEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { Sandbox } from '../sandboxes/provider.js';
import type { Workplace } from '../operation/step.js';
import { lockfilesOf } from './manifest.js';
import { type Place, rootsOf, takeSnapshot } from './snapshot.js';
import { saveVolumes } from './volumes.js';

export function placeOf(
  { artifacts, host }: Workplace,
  tenant: string,
  { provider, id }: Sandbox,
  diskMb: number,
): Place {
  return { artifacts, host, tenant, diskMb, tools: (spec) => provider.tool(id, spec) };
}

export async function sandboxOfEnvironment(
  { host }: Workplace,
  { provider, sandboxId }: LastingEnvironment,
): Promise<Sandbox> {
  return { provider: await host.provider(provider), id: sandboxId };
}

export async function placeOfEnvironment(deps: Workplace, environment: LastingEnvironment): Promise<Place> {
  const { diskMb } = budgetSchema.parse(environment.spec.resourceBudget);
  return placeOf(deps, environment.tenant, await sandboxOfEnvironment(deps, environment), diskMb);
}

/** Gives the URI. */
export async function snapshotOf(
  deps: Workplace,
  environment: LastingEnvironment,
  paths = WRITABLE_PATHS,
): Promise<string> {
  const place = await placeOfEnvironment(deps, environment);
  const manifest = environment.manifest && {
    ...environment.manifest,
    lockfiles: await lockfilesOf(place.tools),
  };
  return (await takeSnapshot(place, { roots: rootsOf(paths), manifest }, 'snapshot')).uri;
}

export async function saveVolumesOf(deps: Workplace, environment: LastingEnvironment): Promise<void> {
  const { volumes } = environmentSchema.parse(environment.spec.environment);
  await saveVolumes(deps.ledger, await placeOfEnvironment(deps, environment), volumes, environment.sandboxId);
}

/** One change of an environment at a time. */
export function inTurnOf<T>(
  { turns }: Workplace,
  environmentKey: string,
  work: () => Promise<T>,
): Promise<T> {
  return turns.take(`environment ${environmentKey}`, work);
}
