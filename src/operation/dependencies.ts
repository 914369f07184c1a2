import type { WarmSessions } from '../channels/mcp/warm-sessions.js';
import type { Egress } from '../egress/egress.js';
import type { Capabilities } from '../request/capabilities.js';
import type { SandboxHost } from '../sandboxes/sandbox-host.js';
import type { Fault } from '../shared/faults.js';
import type { KeyedMutex } from '../shared/keyed-mutex.js';
import type { Observation } from '../shared/observation.js';
import type { Quotas } from '../shared/placement.js';
import type { EnvironmentReference, OperationReference } from '../shared/temporal-names.js';
import type { Artifacts } from '../stores/artifacts/artifacts.js';
import type { Signer } from '../stores/audit/signer.js';
import type { Ledger } from '../stores/ledger/ledger.js';
import type { Operation } from '../stores/ledger/operations/operation.js';
import type { Secrets } from '../stores/secrets.js';
import type { Spool } from '../stores/spool.js';
import type { Tickets } from './tickets.js';

interface Timeouts {
  /** How long to retry an action that could not be sent. */
  retryForMs: number;
  /** How long callers wait for an operation in doubt before they get the status `unknown`. */
  answerWithinMs: number;
}

/** Reports operations to logs and traces. These calls never throw. */
export interface Telemetry {
  admitted(operation: Operation): void;
  rejected(tenant: string, observation: Observation): void;
  stepFailed(key: string, error: unknown): void;
  released(key: string): void;
}

/** The stores, services and settings that an operation's steps use. `workers/` builds them. */
export interface Dependencies {
  telemetry: Telemetry;
  installationId: string;
  ledger: Ledger;
  artifacts: Artifacts;
  spool: Spool;
  tickets: Tickets;
  host: SandboxHost;
  secrets: Secrets;
  egress: Egress;
  capabilities: Capabilities;
  /** The default for a capability that sets no `repeatWindow`. */
  repeatWindowMs: number;
  browser: { program?: string; image?: string; profileTtl: number };
  timeouts: Timeouts;
  /** The retention period. If it is absent, nothing expires. */
  keepForMs?: number;
  /** A test hook that can pause or kill the worker at a named point. */
  fault: Fault;
  /** Starts an environment's timer workflow, or wakes that workflow if it is running. */
  wakeTimer(environment: EnvironmentReference): Promise<void>;
  /** Starts an operation's reconciliation workflow, or wakes that workflow if it is running. */
  wakeReconciliation(operation: OperationReference): Promise<void>;
  /** Removes a purged tenant's cached packages and log lines from this machine. */
  forgetTenant(tenant: string): Promise<void>;
  /** Serialises this worker's access to each operation, environment and process. */
  mutex: KeyedMutex;
  /** The keys of the operations whose background process this worker supervises. */
  backgroundOperations: Set<string>;
  mcpSessions: WarmSessions;
}

/**
 * The extra dependencies of `admit` and `settle`. A worker that is only a host has no audit key, so it runs
 * neither step.
 */
export interface ControlDependencies extends Dependencies {
  signer: Signer;
  quotas: Quotas;
  /** Whether this process also has the host role. */
  isHost: boolean;
  /** Where people reach the console. */
  gatewayUrl: string;
  /**
   * Whether Writ's search attributes ("labels") are registered in Temporal, so that workflows can set them.
   */
  hasLabels(): boolean;
}
