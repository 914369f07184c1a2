import type { ExecutionRequest } from '../request/request.js';
import type { SandboxHost } from '../sandboxes/sandbox-host.js';
import type { KeyedMutex } from '../shared/keyed-mutex.js';
import type { EnvironmentReference } from '../shared/temporal-names.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';

/** What it takes to open, save and stop the persistent environments of this host. */
export interface EnvironmentDependencies {
  ledger: Pick<Ledger, 'environments' | 'operations' | 'templates' | 'volumes'>;
  artifacts: Artifacts;
  host: SandboxHost;
  /** This worker's locks. */
  mutex: KeyedMutex;
  /** Starts the workflow that watches an environment's lifetime, or makes the running one look now. */
  wakeTimer(environment: EnvironmentReference): Promise<void>;
}

/** The same, for work that one operation asked for. */
export interface EnvironmentContext extends EnvironmentDependencies {
  operation: Operation;
  request: ExecutionRequest;
}

/** For an operation that admission has bound to a persistent environment. */
export function environmentKeyOf({ operationId, environmentKey }: Operation): string {
  if (!environmentKey) throw new Error(`Operation ${operationId} is bound to no environment`);
  return environmentKey;
}

/** For a `process` request, which admission has bound to the operation that started the process. */
export function processKeyOf({ operationId, binding }: ExecutionRequest): string {
  if (!binding?.processKey) throw new Error(`Operation ${operationId} is bound to no process`);
  return binding.processKey;
}
