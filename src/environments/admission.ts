import { createsEnvironment } from '../request/persistent-environment.js';
import type { ExecutionRequest } from '../request/request.js';
import { WritError } from '../shared/errors.js';
import {
  isResumable,
  notReady,
  type PersistentEnvironment,
  unavailable,
} from '../stores/ledger/environments/persistent-environment.js';
import { versionTaken } from '../stores/ledger/environments/templates.js';
import type { EnvironmentDependencies } from './dependencies.js';

export const idTaken = (environmentId: string): WritError =>
  new WritError(
    'name_taken',
    `There is an environment ${environmentId} already. Use another id, or destroy that one.`,
  );

/** The id that the caller chose for the environment that the request creates or forks, if any. */
export function chosenIdOf(request: ExecutionRequest): string | undefined {
  if (createsEnvironment(request)) return request.environment.id;
  return request.actionType === 'environment' && request.actionPayload.op === 'fork'
    ? request.actionPayload.as
    : undefined;
}

/** Throws `name_taken` if the request would create an environment or a template version that exists. */
export async function assertNamesFree(
  { ledger }: Pick<EnvironmentDependencies, 'ledger'>,
  tenant: string,
  request: ExecutionRequest,
): Promise<void> {
  const id = chosenIdOf(request);
  if (id && (await ledger.environments.find(tenant, id))?.heldId) throw idTaken(id);
  if (request.actionType !== 'template') return;
  const { name, version } = request.actionPayload;
  if (version && (await ledger.templates.find(tenant, `${name}@${version}`)))
    throw versionTaken({ name, version });
}

/**
 * Throws unless the environment's state allows the request. Returns the environment if the request uses its
 * sandbox.
 */
export async function environmentFor(
  { ledger }: Pick<EnvironmentDependencies, 'ledger'>,
  request: ExecutionRequest,
): Promise<PersistentEnvironment | undefined> {
  const { binding } = request;
  if (!binding || createsEnvironment(request)) return undefined;
  const environment = await ledger.environments.get(binding.parentKey ?? binding.environmentKey);
  const isReady =
    environment.state === 'ready' && environment.sandboxId === (binding.sandboxId ?? environment.sandboxId);
  const op =
    request.actionType === 'environment' || request.actionType === 'process'
      ? request.actionPayload.op
      : undefined;
  if (op === 'resume' && !isResumable(environment))
    throw unavailable(
      environment,
      'Only one that is paused, or was reclaimed with a snapshot, can be resumed',
    );
  const needsNoSandbox =
    op === 'read' ||
    op === 'resume' ||
    op === 'destroy' ||
    (op === 'fork' && isResumable(environment)) ||
    (op === 'pause' && environment.state === 'paused');
  if (!isReady && !needsNoSandbox) throw notReady(environment);
  return binding.sandboxId ? environment : undefined;
}
