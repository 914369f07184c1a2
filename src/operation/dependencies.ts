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
  /** How long an action that could not be sent is tried again. */
  retryForMs: number;
  /** How long callers wait on a doubt before they are told `unknown`. */
  answerWithinMs: number;
}

/** Where an operator's tools hear of operations. It never fails a step. */
export interface Telemetry {
  admitted(operation: Operation): void;
  rejected(tenant: string, observation: Observation): void;
  stepFailed(key: string, error: unknown): void;
  released(key: string): void;
}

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
  /** For a capability that sets no `repeatWindow`. */
  repeatWindowMs: number;
  browser: { program?: string; image?: string; profileTtl: number };
  timeouts: Timeouts;
  /** Absent keeps everything. */
  keepForMs?: number;
  fault: Fault;
  /** Starts an environment's timer, or makes the open one look now. */
  wakeTimer(environment: EnvironmentReference): Promise<void>;
  /** Starts an operation's reconciliation, or makes the open one look now. */
  wakeReconciliation(operation: OperationReference): Promise<void>;
  /** Removes what this machine keeps of a tenant outside the ledger and the sandboxes. */
  forgetTenant(tenant: string): Promise<void>;
  /** Of this worker, by environment and by process. */
  mutex: KeyedMutex;
  /** The keys of the operations whose background process this worker supervises. */
  supervised: Set<string>;
}

/** A worker that is only a host has no audit key, so it can neither admit nor settle. */
export interface ControlDependencies extends Dependencies {
  signer: Signer;
  quotas: Quotas;
  /** Whether this process is also the worker of `host`. */
  isHost: boolean;
  /** Whether Temporal knows Writ's search attributes. */
  hasLabels(): boolean;
}
