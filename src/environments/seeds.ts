import type { Base } from '../sandboxes/sandbox-spec.js';
import { WritError } from '../shared/errors.js';
import type { Manifest } from '../shared/record.js';
import type { EnvironmentContext } from './dependencies.js';
import { readSnapshot, restoreSnapshot, type Snapshot, type SnapshotContext } from './snapshot.js';
import { fitsImage, SYSTEM_ROOT } from './system-changes.js';

/** The snapshot and the template that a new sandbox is filled from, before the request's own files are added. */
export type Seeds = Partial<Record<'snapshot' | 'template', Snapshot>>;

/** Looks up the snapshot with the given URI, and the snapshot of the request's template. */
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

/**
 * Returns the template's files as a base, of which the provider may keep one copy for many sandboxes. Returns
 * undefined if there is no template, or the sandbox starts from a snapshot. A base does not count against a
 * sandbox's disk limit.
 */
export function baseOf(context: SnapshotContext, { snapshot, template }: Seeds): Base | undefined {
  if (snapshot || !template || template.system) return undefined;
  const diskMb = Number.POSITIVE_INFINITY;
  return {
    name: template.artifact.sha256,
    fill: (tools) => restoreSnapshot({ ...context, tools, diskMb }, template),
  };
}

/** The seed that has the sandbox's system changes, if any. A snapshot's include those of its template. */
const systemSeedOf = ({ snapshot, template }: Seeds): Snapshot | undefined =>
  [snapshot, template].find((seed) => seed?.system);

/** The image that the seeds' system changes fit, even if its name has moved on. A request for another image wins. */
export function preferredImageOf(seeds: Seeds, imageRef: string | undefined): string | undefined {
  const seed = systemSeedOf(seeds);
  return !imageRef || imageRef === seed?.manifest?.image?.reference ? seed?.system?.image : undefined;
}

/**
 * Restores the snapshot into the sandbox with this manifest. The template supplies the folders that the snapshot lacks,
 * such as a home that was not saved, or else only `templateRoots`.
 *
 * System changes fit one image. A template is useless without its own, so that is an error. A snapshot's files must
 * still open, so they are restored alone, and the image that the changes need is returned.
 */
export async function restoreSeeds(
  context: SnapshotContext,
  seeds: Seeds,
  manifest: Manifest,
  templateRoots = seeds.template?.roots ?? [],
): Promise<Manifest['unrestoredSystem']> {
  const { snapshot, template } = seeds;
  const seed = systemSeedOf(seeds);
  const unfit = seed?.system && !fitsImage(seed.system, manifest) ? seed.system.image : undefined;
  if (unfit && !snapshot)
    throw new WritError(
      'provision_failed',
      `The template's set-up changed the system as root, so it needs a microVM with the image ${unfit}. Ask for \`isolation: vm\` on a host with that image, or build the template again.`,
    );
  const systemOf = (one: Snapshot): string[] => (one === seed && !unfit ? [SYSTEM_ROOT] : []);
  if (snapshot) await restoreSnapshot(context, snapshot, [...snapshot.roots, ...systemOf(snapshot)]);
  if (template) {
    const lacking = templateRoots.filter((root) => !snapshot?.roots.includes(root));
    await restoreSnapshot(context, template, [...lacking, ...systemOf(template)]);
  }
  return unfit;
}
