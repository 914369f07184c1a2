import type { Base } from '../sandboxes/sandbox-spec.js';
import type { EnvironmentContext } from './dependencies.js';
import { type Place, readSnapshot, restoreSnapshot, type Snapshot } from './snapshot.js';

/** What a sandbox holds before the request's own files. */
export type Seeds = Partial<Record<'snapshot' | 'template', Snapshot>>;

export async function seedsOf(
  { artifacts, ledger, operation: { tenant }, request }: EnvironmentContext,
  snapshot?: string,
): Promise<Seeds> {
  const { templateRef } = request.environment;
  const read = async (uri?: string): Promise<Snapshot | undefined> =>
    uri ? readSnapshot({ artifacts, tenant }, uri) : undefined;
  return {
    snapshot: await read(snapshot),
    template: await read(templateRef && (await ledger.templates.named(tenant, templateRef)).snapshot),
  };
}

/** A template can be shared unless a snapshot replaces it. It then takes none of the sandbox's disk. */
export function baseOf(place: Place, { snapshot, template }: Seeds): Base | undefined {
  if (snapshot || !template) return undefined;
  const diskMb = Number.POSITIVE_INFINITY;
  return {
    name: template.artifact.sha256,
    fill: (tools) => restoreSnapshot({ ...place, tools, diskMb }, template),
  };
}

/** The template gives the folders that the snapshot lacks, such as a home that was not saved. */
export async function restoreSeeds(place: Place, { snapshot, template }: Seeds): Promise<void> {
  if (snapshot) await restoreSnapshot(place, snapshot);
  if (template)
    await restoreSnapshot(
      place,
      template,
      template.roots.filter((root) => !snapshot?.roots.includes(root)),
    );
}
