import { type Binding, createsEnvironment } from '../request/persistent-environment.js';
import { WritError } from '../shared/errors.js';
import { globFor, withinWorkspace } from '../shared/fields.js';
import type { JsonObject } from '../shared/json.js';
import {
  isResumable,
  notReady,
  type PersistentEnvironment,
  unavailable,
} from '../stores/ledger/environments/persistent-environment.js';
import { chosenIdOf, idTaken } from './admission.js';
import { type EnvironmentContext, environmentKeyOf } from './dependencies.js';
import { wantsMemory } from './memory/restore.js';
import { keepsMemory, snapshotWithMemory } from './memory/save.js';
import { snapshotOf, withEnvironmentLock } from './saving.js';

/** The settings that an environment stores, taken from the request that creates, resumes or forks it. */
export async function specOf({
  ledger,
  operation,
  request,
}: EnvironmentContext): Promise<PersistentEnvironment['spec']> {
  const route: Partial<PersistentEnvironment['spec']> = await ledger.operations.routeOf(operation.key);
  const { id, workspace, ...environment } = route.environment ?? {};
  const { readOnly } = (workspace ?? {}) as JsonObject;
  const { resourceBudget = {} } = route;
  // For a resume or a fork, keep the preconditions of the original `create` request, and ignore the current
  // request's.
  const earlier = await ledger.environments.lookUp(request.binding?.parentKey ?? environmentKeyOf(operation));
  return {
    environment: { ...environment, workspace: { readOnly } },
    resourceBudget,
    preconditions: (earlier?.spec ?? route).preconditions,
    // A fork of a server's environment is an ordinary environment.
    server: request.binding?.parentKey ? undefined : earlier?.spec.server,
  };
}

/**
 * Assigns the sandbox that the operation is about to create to a new, forked or resumed environment. Returns the
 * snapshot that the sandbox starts from, if any.
 */
export async function claimEnvironment(
  context: EnvironmentContext,
  { environmentKey: key, parentKey }: Binding,
): Promise<string | undefined> {
  const { operation, request, ledger } = context;
  const { tenant, runId, host, provider } = operation;
  if (!host || !provider) throw new Error(`Operation ${operation.operationId} has no sandbox`);
  const placed = { key, host, provider, sandboxId: operation.key };
  if (!parentKey && !createsEnvironment(request)) return claimForResume(context, placed);
  const environmentId = chosenIdOf(request) ?? `env-${key.slice(0, 12)}`;
  if (
    !(await ledger.environments.add({ ...placed, tenant, environmentId, runId, spec: await specOf(context) }))
  )
    throw idTaken(environmentId);
  if (!parentKey) return request.environment.workspace.snapshot;
  return withEnvironmentLock(context, parentKey, async () => {
    const parent = await ledger.environments.get(parentKey);
    if (isResumable(parent)) return parent.snapshot;
    if (parent.state !== 'ready') throw notReady(parent);
    await ledger.environments.touch(parentKey);
    return keepsMemory(parent) && wantsMemory(request)
      ? snapshotWithMemory(context, parent, { isKept: false })
      : snapshotOf(context, parent);
  });
}

/**
 * The globs to make read-only. A resume or a fork protects the same paths as before, whatever the globs match now.
 */
export async function readOnlyGlobsOf({ ledger, request }: EnvironmentContext): Promise<string[]> {
  const { binding, environment } = request;
  const earlier =
    binding && (await ledger.environments.get(binding.parentKey ?? binding.environmentKey)).manifest;
  if (!earlier) return environment.workspace.readOnly;
  return earlier.mounts.flatMap(({ path, writable }) => {
    const inside = writable ? undefined : withinWorkspace(path);
    return inside === undefined ? [] : globFor(inside);
  });
}

async function claimForResume(
  { ledger: { environments } }: EnvironmentContext,
  placed: Pick<PersistentEnvironment, 'key' | 'host' | 'provider' | 'sandboxId'>,
): Promise<string | undefined> {
  const environment = await environments.get(placed.key);
  if (environment.sandboxId === placed.sandboxId) return environment.snapshot;
  if (!isResumable(environment))
    throw unavailable(environment, 'It was resumed or destroyed just now; read it with `writ env get`');
  if (await environments.reopen(environment, placed)) return environment.snapshot;
  throw new WritError(
    'name_taken',
    `Another environment has the id ${environment.environmentId} now. Create one from the snapshot ${environment.snapshot}.`,
  );
}
