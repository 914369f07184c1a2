import { forgetBaseline, recordBaseline } from '../environments/changes/baseline.js';
import { captureChanges } from '../environments/changes/capture.js';
import { changesContextOf } from '../environments/saving.js';
import { createsEnvironment } from '../request/persistent-environment.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { withinWorkspace } from '../shared/fields.js';
import { type Step, sandboxOf } from './step.js';

/**
 * Records a newly filled workspace, if the request tracks changes, and returns the manifest's `baseline`. A resume
 * or a fork keeps the baseline of the environment that it continues.
 */
export async function baselineOf(step: Step, sandbox: Sandbox): Promise<string[] | undefined> {
  const { operation, request, ledger, known } = step;
  const { binding, environment } = request;
  if (binding && !createsEnvironment(request))
    return (await ledger.environments.get(binding.parentKey ?? binding.environmentKey)).manifest?.baseline;
  const { trackChanges } = environment.workspace;
  // A browser environment allows no access to its files, and a template has no folder to go back to.
  if (!trackChanges || environment.kind === 'browser' || request.actionType === 'template') return undefined;
  return recordBaseline(changesContextOf(step, operation.tenant, sandbox, known), {
    label: trackChanges === true ? undefined : trackChanges.label,
    excluded: Object.values(environment.volumes).flatMap(({ path }) => withinWorkspace(path) ?? []),
  });
}

/** Stores what a one-off action changed in its workspace, and returns the URI. Undefined if that is not tracked. */
export async function storeChanges(step: Step): Promise<string | undefined> {
  const { key, tenant, manifest } = step.operation;
  const [baseline] = manifest?.baseline ?? [];
  if (!baseline) return undefined;
  const sandbox = await sandboxOf(step);
  const { uri, changes } = await captureChanges(
    changesContextOf(step, tenant, sandbox, step.known),
    baseline,
    key,
  );
  // A shutdown of this worker may have caused the problem, so let the next worker read the workspace again.
  if ('problem' in changes) step.interrupted.throwIfAborted();
  forgetBaseline(sandbox.id);
  return uri;
}
