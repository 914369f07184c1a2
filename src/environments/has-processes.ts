import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { EnvironmentDependencies } from './dependencies.js';
import { sandboxOfEnvironment } from './saving.js';
import { INTERPRETER_PREFIX, runningSessionProcesses } from './session-processes.js';

/**
 * Whether the environment has a running process, and so must not be stopped as idle. An interpreter that only
 * waits for its next code cell does not count, but a process that a cell started does. A stdio target's server counts only
 * while it has a write to answer.
 */
export async function hasProcesses(
  deps: EnvironmentDependencies,
  environment: PersistentEnvironment,
): Promise<boolean> {
  if ((await deps.ledger.operations.withBackgroundProcesses(environment.key)).length > 0) return true;
  if (environment.spec.server)
    return (await deps.ledger.operations.sentToServer(environment.sandboxId)).length > 0;
  const sandbox = await sandboxOfEnvironment(deps, environment);
  for (const { attached } of await runningSessionProcesses(sandbox, INTERPRETER_PREFIX))
    if ((await attached.commands()).length > 1) return true;
  return false;
}
