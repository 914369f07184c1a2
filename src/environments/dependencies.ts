import type { ExecutionRequest } from '../request/request.js';
import type { SandboxHost } from '../sandboxes/sandbox-host.js';
import type { KeyedMutex } from '../shared/keyed-mutex.js';
import type { KnownSecrets } from '../shared/secrets/known-secrets.js';
import type { EnvironmentReference } from '../shared/temporal-names.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { PersistentEnvironment } from '../stores/ledger/environments/persistent-environment.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';

/** The services needed to open, save and stop this host's persistent environments. */
export interface EnvironmentDependencies {
  ledger: Pick<
    Ledger,
    'artifacts' | 'environments' | 'operations' | 'retention' | 'templates' | 'volumes' | 'writes'
  >;
  artifacts: Artifacts;
  host: SandboxHost;
  /** This worker's locks. */
  mutex: KeyedMutex;
  /** Starts the workflow that watches an environment's lifetime, or makes the running workflow check now. */
  wakeTimer(environment: EnvironmentReference): Promise<void>;
}

/** The further services needed to stop an environment. */
export interface StoppingDependencies extends EnvironmentDependencies {
  /** The secrets that must not leave with the environment's changes. */
  secretsOf(environment: PersistentEnvironment): Promise<KnownSecrets>;
}

/** The environment services, with the operation that they are used for. */
export interface EnvironmentContext extends EnvironmentDependencies {
  operation: Operation;
  request: ExecutionRequest;
}

/**
 * The ledger key of the operation's persistent environment. Throws if the operation has no such environment.
 */
export function environmentKeyOf({ operationId, environmentKey }: Operation): string {
  if (!environmentKey) throw new Error(`Operation ${operationId} is bound to no environment`);
  return environmentKey;
}

/**
 * The ledger key of the operation that started the process which a `process` request refers to. Throws if the
 * request refers to no process.
 */
export function processKeyOf({ operationId, binding }: ExecutionRequest): string {
  if (!binding?.processKey) throw new Error(`Operation ${operationId} is bound to no process`);
  return binding.processKey;
}
