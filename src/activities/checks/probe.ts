import { type Action, needsOfAction } from '../../shared/actions/index.js';
import type { Check } from '../../shared/check.js';
import { WritError } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { runErrand } from '../errand.js';
import { networkFor } from '../network.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { copyWorkspace, layOver } from '../sandboxes/transfer.js';
import { resolveFiles, type Step, sandboxSpecOf } from '../step.js';

/** The sandbox that holds a throwaway copy of another's workspace. */
export function viewOf({ provider, id }: Sandbox): Sandbox {
  return { provider, id: `${id}-view` };
}

/** Reads the world once. Throws if it could not be read. */
export async function readProbe(step: Step, probe: Action, files: Check['files']): Promise<JsonObject> {
  if (!needsOfAction(probe).writes) return run(step, probe, step.sandbox);
  // Only the workspace is copied, so settings that the workload left in its home steer nothing.
  const view = viewOf(step.sandbox);
  await view.provider.destroy(view.id);
  try {
    await view.provider.create(view.id, sandboxSpecOf(step.request));
    await copyWorkspace(step.sandbox, view, AbortSignal.any([step.cancelled, step.interrupted]));
    if (Object.keys(files).length > 0) await layOver(view, await resolveFiles(step, files));
    return await run(step, probe, view);
  } finally {
    await view.provider.destroy(view.id);
  }
}

async function run(step: Step, probe: Action, sandbox: Sandbox): Promise<JsonObject> {
  const { ranToEnd, result, error } = await runErrand(
    step,
    probe,
    sandbox,
    networkFor(step, probe, sandbox, 'probe'),
  );
  if (ranToEnd && result) return result;
  throw new WritError('evidence_unavailable', `${error?.code}: ${error?.message}`);
}
