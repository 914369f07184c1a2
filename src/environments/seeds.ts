import type { Base } from '../sandboxes/sandbox-spec.js';
import type { EnvironmentContext } from './dependencies.js';
import { readSnapshot, restoreSnapshot, type Snapshot, type SnapshotContext } from './snapshot.js';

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
  if (snapshot || !template) return undefined;
  const diskMb = Number.POSITIVE_INFINITY;
  return {
    name: template.artifact.sha256,
    fill: (tools) => restoreSnapshot({ ...context, tools, diskMb }, template),
  };
}

/**
 * Restores the snapshot. The template supplies the folders that the snapshot lacks, such as a home that was not
 * saved.
 */
export async function restoreSeeds(context: SnapshotContext, { snapshot, template }: Seeds): Promise<void> {
  if (snapshot) await restoreSnapshot(context, snapshot);
  if (template)
    await restoreSnapshot(
      context,
      template,
      template.roots.filter((root) => !snapshot?.roots.includes(root)),
    );
}
