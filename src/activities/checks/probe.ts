import { type Action, needsOfAction } from '../../shared/actions/index.js';
import type { Check } from '../../shared/check.js';
import { WritError } from '../../shared/errors.js';
import type { JsonObject } from '../../shared/json.js';
import { keepsSandbox } from '../../shared/needs.js';
import type { Outcome } from '../../shared/outcome.js';
import { type Attempt, errand, perform } from '../attempt.js';
import { fillWorkspace } from '../prepare.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { copyWorkspace, layOver } from '../sandboxes/transfer.js';
import { resolveFiles, type Step, sandboxOf, sandboxSpecOf } from '../step.js';

/** The sandbox that holds a throwaway copy of another's workspace. */
export function viewOf({ provider, id }: Sandbox): Sandbox {
  return { provider, id: `${id}-view` };
}

/** Reads the world once. Throws if it could not be read. */
export async function readProbe(
  step: Step,
  probe: Action,
  files: Check['files'],
  timeoutMs?: number,
): Promise<JsonObject> {
  const { ranToEnd, result, error } = await performAside(
    step,
    { ...errand(step, probe, 'probe'), timeoutMs },
    files,
  );
  if (ranToEnd && result) return result;
  throw new WritError('evidence_unavailable', `${error?.code}: ${error?.message}`);
}

/** Performs an errand where it cannot change the operation's workspace. */
export async function performAside(
  step: Step,
  attempt: Attempt,
  files: Check['files'] = {},
): Promise<Outcome> {
  const needs = needsOfAction(attempt.action).sandbox;
  const hasWorkspace = keepsSandbox(step.request);
  if (!needs || (needs === 'read' && hasWorkspace)) return perform(step, attempt);
  const sandbox = await sandboxOf(step);
  const view = viewOf(sandbox);
  const signal = AbortSignal.any([step.cancelled, step.interrupted]);
  await view.provider.destroy(view.id);
  try {
    await view.provider.create(view.id, sandboxSpecOf(step.request), { signal, progress: step.progress });
    // Only the workspace is copied, so settings that the workload left in its home steer nothing.
    await (hasWorkspace ? copyWorkspace(sandbox, view, signal) : fillWorkspace(step, view, signal));
    if (Object.keys(files).length > 0) await layOver(view, await resolveFiles(step, files));
    return await perform(step, { ...attempt, sandbox: view });
  } finally {
    await view.provider.destroy(view.id);
  }
}
