import type { Artifact, SkippedArtifact } from './artifact.js';
import type { GuestFact } from './guest-facts.js';
import type { Isolation } from './isolation.js';
import type { JsonObject } from './json.js';
import type { EgressEvent } from './network/events.js';
import type { CheckResult, Observation, Phase, Status, StreamName } from './observation.js';
import type { Recovery } from './recovery.js';
import type { RoutingReport } from './routing-report.js';
import type { TicketClaims } from './ticket.js';

/** A limit as it was really applied. docs/sandboxes.md explains each mechanism. */
interface EnforcedLimit {
  value: number;
  enforcedBy: 'cgroup-v1' | 'cgroup-v2' | 'filesystem' | 'rlimit' | 'affinity' | 'watchdog' | 'vm' | 'guest';
}

/** Describes the sandbox that an action ran in: its provider, software, mounts and enforced limits. */
export interface Manifest {
  provider: string;
  providerVersion: string;
  isolation: Isolation;
  os: string;
  architecture: string;
  kernel: string;
  /** `pinned` names this exact image, even after its tag has moved. */
  image?: { reference: string; digest: string; pinned?: string; runtime: string };
  /** Versions of the runtimes and browsers that are visible inside. */
  tools?: Record<string, string>;
  template?: string;
  /** True if the template's files are mounted as an overlay that sandboxes share, and not copied in. */
  overlay?: boolean;
  /** The size of a template that is shared. */
  sharedBytes?: number;
  /** The SHA-256 of what each volume held at the start of a one-off action. */
  volumes?: Record<string, string>;
  /** The SHA-256 of each lockfile at the top of the workspace. */
  lockfiles?: Record<string, string>;
  /** With `workspace.trackChanges`: the URIs of the artifacts that record the workspace as it began. */
  baseline?: string[];
  /** The names of the environment variables, without their values. */
  variables?: string[];
  /** A hash of the network's rules. */
  networkPolicy?: string;
  mounts: { path: string; writable: boolean }[];
  /** The request's network mode. A provider reports `none`, because the proxy is a sandbox's only way out. */
  network: 'none' | 'allowlist' | 'audited';
  /** True if the limits hold for all of the sandbox's processes together, and not for each action. */
  sharesLimits?: boolean;
  /** Set where a workload can become root: the facts of this record that are only the guest's word. */
  reportedByGuest?: GuestFact[];
  /** Set if a snapshot's system changes were left out. It is the digest of the image that they need. */
  unrestoredSystem?: string;
  limits: Record<'cpu' | 'memoryMb' | 'diskMb' | 'pids' | 'outputMb', EnforcedLimit>;
}

export interface Usage {
  wallMs: number;
  cpuMs?: number;
  peakMemoryBytes?: number;
  diskBytes?: number;
  /** True when CPU and memory were sampled during the run, so that peaks may be missed. */
  sampled?: boolean;
}

/** Who a request is for: the tenant, the agent or service (`subject`), and the end user (`onBehalfOf`). */
export interface Identity {
  tenant: string;
  subject: string;
  onBehalfOf?: string;
}

/** Everything that is known of an operation. */
export interface OperationRecord {
  operationId: string;
  runId: string;
  status: Status;
  identity: Identity;
  fingerprint: string;
  request: JsonObject;
  ticket: TicketClaims;
  /** The alternative ways to carry the request out, with its names resolved as they were at admission. */
  routes?: JsonObject[];
  /** With several routes: which was taken, and why each other route was not. */
  routing?: RoutingReport;
  placement: {
    host: string;
    provider?: string;
    sandboxId?: string;
    environmentId?: string;
    workflowId: string;
    reconciliationId?: string;
    /** The page in the Temporal UI of the workflow that has, or last had, the operation. */
    workflowUrl?: string;
  };
  timeline: { phase: Phase; at: string }[];
  createdAt: string;
  /** When the operation left the queue. */
  placedAt?: string;
  startedAt?: string;
  cancelRequestedAt?: string;
  savedAt?: string;
  finishedAt?: string;
  releasedAt?: string;
  /** When retention removed everything but the id, the fingerprint and how the operation ended. */
  expiredAt?: string;
  usage?: Usage;
  manifest?: Manifest;
  preconditions: CheckResult[];
  evidence: CheckResult[];
  /** What the checks read of the world just before the action, and after it. */
  state: Record<'before' | 'after', { name: string; values: JsonObject }[]>;
  recovery?: Recovery;
  /** The operations that tried to undo this operation, oldest first. */
  compensations: Pick<OperationListing, 'operationId' | 'status'>[];
  artifacts: Artifact[];
  skippedArtifacts: SkippedArtifact[];
  egress: EgressEvent[];
  observation: Observation;
}

export interface OperationListing {
  operationId: string;
  runId: string;
  actionType: string;
  status: Status;
  summary: string;
  createdAt: string;
}

/** A listing with what a search matches against. */
export interface FoundOperation extends OperationListing {
  subject: string;
  onBehalfOf?: string;
  /** The capability that was called. */
  capability?: string;
  /** The targets that the operation's ticket allows. */
  targets: string[];
  /** The operationId of the compensation that undid this operation. */
  undoneBy?: string;
}

/** One page of a list of operations, newest first. */
export interface OperationPage {
  operations: FoundOperation[];
  /** The `cursor` that gives the next page. Absent on the last page. */
  next?: string;
  /** Set if a search stopped early. It has not looked at operations that were created before this time. */
  searchedBackTo?: string;
}

/** What an agent needs to know to call a capability. */
export interface CapabilityListing {
  name: string;
  description?: string;
  /** The risk that the operator declared. A call that reaches a riskier target gets that target's risk. */
  risk: TicketClaims['risk'];
  /** A JSON Schema. */
  input: JsonObject;
  /** The business key's template, such as `{{input.orderId}}`. Each value has at most one effect. */
  key?: string;
  /** How long an identical call returns the first call's result. Absent if every call runs, as for a read. */
  repeatWindowMs?: number;
}

export interface OutputChunk {
  stream: StreamName;
  offset: number;
  base64: string;
}

/** One poll of an operation's live output. A chunk may start past the offset asked for. */
export interface OutputPage {
  chunks: OutputChunk[];
  observation: Observation;
}

export const roles = ['runtime', 'approver', 'admin'] as const;
/** `owner` is the installation's own token: an admin of every tenant. */
export type Role = (typeof roles)[number] | 'owner';

/** Who called the API: a token, by the start of its hash. */
export interface Actor {
  tokenId: string;
  role: Role;
  name?: string;
}

export interface TokenListing extends Actor {
  createdAt: string;
}
