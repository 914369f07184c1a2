import type { Artifact, SkippedArtifact } from './artifact.js';
import type { Environment, Isolation } from './environment.js';
import type { JsonObject } from './json.js';
import type { EgressEvent } from './network/events.js';
import type { CheckResult, Observation, Phase, Status, StreamName } from './observation.js';
import type { TicketClaims } from './ticket.js';

/** A limit as it was really applied. docs/sandboxes.md explains each mechanism. */
export interface EnforcedLimit {
  value: number;
  enforcedBy: 'cgroup-v1' | 'cgroup-v2' | 'filesystem' | 'rlimit' | 'affinity' | 'watchdog';
}

export interface Manifest {
  provider: string;
  providerVersion: string;
  isolation: Isolation;
  os: string;
  architecture: string;
  kernel: string;
  image?: { reference: string; digest: string; runtime: string };
  /** Versions of the host's tools that are visible inside. */
  tools?: Record<string, string>;
  mounts: { path: string; writable: boolean }[];
  /** A provider gives `none`. Any way out is the proxy's. */
  network: Environment['network']['mode'];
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
  placement: { host: string; provider: string; sandboxId: string; workflowId: string };
  timeline: { phase: Phase; at: string }[];
  createdAt: string;
  startedAt?: string;
  cancelRequestedAt?: string;
  savedAt?: string;
  finishedAt?: string;
  releasedAt?: string;
  usage?: Usage;
  manifest?: Manifest;
  preconditions: CheckResult[];
  evidence: CheckResult[];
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
