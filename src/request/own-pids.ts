import { needsOfAction } from '../channels/actions.js';
import { WritError } from '../shared/errors.js';
import { createsEnvironment, opensEnvironment } from './persistent-environment.js';
import type { ExecutionRequest } from './request.js';

// Other commands must not be able to signal an action that needed an approval, so that action gets a PID namespace of
// its own. A container has only one, for all its processes.

export interface ProviderFeatures {
  name: string;
  features: string[];
}

/** These start no process in the environment's sandbox. The browser has a sandbox of its own. */
const WITHOUT_PROCESS = ['browser', 'process', 'tcp', 'verify'];

/** The processes of a memory image may have been started by anyone, and would get the access that was approved. */
function takesProcessesFromSnapshot(request: ExecutionRequest): boolean {
  const { persistence, workspace } = request.environment;
  return createsEnvironment(request) && persistence === 'memory' && workspace.snapshot !== undefined;
}

/** Whether the request starts a process beside the other processes of a persistent environment. */
export function startsInEnvironment(request: ExecutionRequest): boolean {
  const { binding, actionType, environment } = request;
  if (!binding) return false;
  if (actionType === 'environment')
    return (
      opensEnvironment(request) && (environment.start !== undefined || takesProcessesFromSnapshot(request))
    );
  return Boolean(needsOfAction(request).sandbox) && !WITHOUT_PROCESS.includes(actionType);
}

/** Refuses a request that needs an approval, if none of the providers that could run it can set it apart. */
export function assertOwnPids(request: ExecutionRequest, providers: ProviderFeatures[]): void {
  const [first] = providers;
  if (!first || !startsInEnvironment(request)) return;
  if (providers.some(({ features }) => !features.includes('sharedPids'))) return;
  const remedy = opensEnvironment(request)
    ? `Leave out ${request.environment.start ? '`start`' : '`persistence: memory`'}, or leave out the access that needs the approval`
    : "Run it in a one-off sandbox: leave out the environment's id, and pass its files as `workspace.snapshot`";
  throw new WritError(
    'isolation_unavailable',
    `This action needs an approval, and on ${first.name} the other processes of a persistent environment could interfere with it. ${remedy}.`,
  );
}
