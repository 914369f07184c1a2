import { isFilesOnly } from '../../channels/environment/action.js';
import { createsEnvironment, opensEnvironment } from '../../request/persistent-environment.js';
import type { ExecutionRequest } from '../../request/request.js';
import { memoryUnavailable } from '../../sandboxes/memory.js';
import { hasCode, WritError } from '../../shared/errors.js';
import type { EnvironmentContext } from '../dependencies.js';
import type { Snapshot } from '../snapshot.js';
import { imageUriOf, type MemoryImage, readImage } from './image.js';

/** Whether the request opens an environment with the processes that were saved, if there are any. */
export function wantsMemory(request: ExecutionRequest): boolean {
  const { environment, actionPayload } = request;
  return opensEnvironment(request) && environment.persistence === 'memory' && !isFilesOnly(actionPayload);
}

/** The memory image that the operation's sandbox starts from, in place of the snapshot's files. */
export async function imageToRestore(
  context: EnvironmentContext,
  snapshot: Snapshot | undefined,
): Promise<MemoryImage | undefined> {
  if (!snapshot?.memory || !wantsMemory(context.request)) return undefined;
  const { request } = context;
  // A running process keeps its working directory on the writable mount, and may be root.
  if (createsEnvironment(request) && request.environment.workspace.readOnly.length > 0)
    throw withWayToFiles(
      request,
      memoryUnavailable('`workspace.readOnly` cannot hold processes that already run'),
    );
  return readImage(context, context.operation.tenant, snapshot.artifact.uri).catch((error) =>
    Promise.reject(withWayToFiles(request, error)),
  );
}

/** If the error means that a memory image cannot be restored, adds how to get the files. */
export function withWayToFiles(request: ExecutionRequest, error: unknown): unknown {
  const failure = hasCode(error, 'artifact_corrupt', 'not_found')
    ? memoryUnavailable("the artifact store's copy of the memory image is damaged or missing")
    : error;
  if (!hasCode(failure, 'memory_unavailable')) return error;
  const way = createsEnvironment(request)
    ? 'create the environment with another `persistence`'
    : `run \`writ env ${request.binding?.parentKey ? 'fork' : 'resume'} ${request.environment.id} --files-only\``;
  return new WritError(failure.code, `${failure.message} Nothing was changed. For the files alone, ${way}.`);
}

/**
 * Removes the image of a pause or a fork, once the environment that it was saved for is ready. A second resume from it
 * would repeat whatever the processes have done since.
 */
export async function discardUsedImage(
  { ledger, operation, request }: EnvironmentContext,
  { artifact: { uri }, memory }: Snapshot,
): Promise<void> {
  if (!memory || memory.isKept || createsEnvironment(request)) return;
  const parentKey = request.binding?.parentKey;
  if (parentKey && (await ledger.environments.get(parentKey)).snapshot === uri) return;
  await ledger.retention.discard(imageUriOf(operation.tenant, uri));
}
