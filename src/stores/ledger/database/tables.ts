import type { Kysely } from 'kysely';
import type { EndReason, EnvironmentState } from '../../../request/persistent-environment.js';
import type { ApprovalState } from '../../../shared/approval.js';
import type { Artifact } from '../../../shared/artifact.js';
import type { CancelSignal } from '../../../shared/cancel-signal.js';
import type { Effect } from '../../../shared/effect.js';
import type { Phase, Status, StreamName } from '../../../shared/observation.js';
import type { HostState } from '../../../shared/placement.js';
import type { Role } from '../../../shared/record.js';
import type { State } from '../operations/states.js';

/** Times are ISO 8601 text in UTC, which sorts in order on every database. */
type Time = string;
type JsonText = string;
/** See compression.ts. */
type CompressedJson = string;

export interface Tables {
  settings: { name: string; value: string };
  locks: { name: string; holder: string | null; until: Time | null };
  tokens: {
    sha256: string;
    tenant: string;
    role: Role;
    name: string | null;
    /** The ids of the tokens that created this token, directly or not. */
    ancestors: JsonText | null;
    createdAt: Time;
  };
  consoleSessions: {
    sha256: string;
    kind: 'link' | 'session';
    tenant: string;
    /** The token that the session acts as. */
    tokenHash: string;
    /** For a link that was made for someone else: the token that made it. */
    makerHash: string | null;
    expiresAt: Time;
  };
  /** The public halves of the keys of Writ's own policy service. */
  ticketKeys: { kid: string; x: string; createdAt: Time; retiredAt: Time | null };
  approvals: {
    approvalId: string;
    tenant: string;
    operationId: string;
    actionType: string;
    fingerprint: string;
    plan: string;
    /** `callId` and `summary` are null in an approval from before they were added. */
    callId: string | null;
    summary: JsonText | null;
    state: ApprovalState;
    identity: JsonText;
    requestedBy: JsonText;
    grant: JsonText;
    reasons: JsonText;
    ticketIds: JsonText;
    request: JsonText;
    routes: JsonText | null;
    decision: JsonText | null;
    createdAt: Time;
    expiresAt: Time;
    /** When to post this approval to the webhook next. Null if no post is due. */
    announceAt: Time | null;
  };
  toolPins: {
    tenant: string;
    target: string;
    name: string;
    position: number;
    /** The accepted definition, and its hash. Null for a new tool that waits for the operator. */
    pin: string | null;
    definition: JsonText | null;
    /** The hash of the definition in the last listing. Null if that listing did not have the tool. */
    offeredPin: string | null;
    /** The definition in the last listing, if it is not the accepted one. */
    heldDefinition: JsonText | null;
  };
  auditHeads: { tenant: string; sequence: number; hash: string };
  auditEntries: {
    tenant: string;
    sequence: number;
    hash: string;
    entry: CompressedJson;
    operationId: string | null;
  };
  auditCheckpoints: { tenant: string; sequence: number; envelope: JsonText };
  receipts: { operationKey: string; envelope: CompressedJson };
  hosts: {
    id: string;
    name: string;
    state: HostState;
    offers: JsonText;
    slots: number;
    isDraining: number;
    isLowOnDisk: number;
    startedAt: Time;
    seenAt: Time;
  };
  tunnels: { id: string; host: string; operationKey: string; answer: JsonText | null; createdAt: Time };
  tunnelChunks: { channel: string; sequence: number; base64: string; createdAt: Time };
  /**
   * Workflows that callers started directly in Temporal. Their ids do not show the tenant, so a purge looks
   * here.
   */
  directWorkflows: { tenant: string; workflowId: string; runId: string };
  /**
   * What a purge leaves of an operation, so that it never runs again. `id` is a hash of tenant and
   * operationId.
   */
  tombstones: { id: string; fingerprint: string };
  /** `list` is null while the purge is under way. */
  purges: { tenant: string; startedAt: Time; histories: number; list: JsonText | null };
  /** Pending clean-ups: the host may still hold data of this purged tenant. */
  hostChores: { host: string; tenant: string };
  profiles: {
    tenant: string;
    userId: string;
    name: string;
    /**
     * A random id that each import replaces, so that a browser with an older login cannot save over the
     * import.
     */
    generation: string;
    sealed: string | null;
    /** The id of the sandbox that last locked the profile for writing. */
    holder: string | null;
    updatedAt: Time;
    expiresAt: Time;
    revokedAt: Time | null;
  };
  routeTrials: {
    operationKey: string;
    route: string;
    tenant: string;
    capability: string;
    at: Time;
    succeeded: number;
    durationMs: number;
  };
  revocations: { tenant: string; ticketId: string; revokedAt: Time };
  submissions: {
    id: string;
    tenant: string;
    /** Cleared when the verdict is recorded, because the request holds the signed ticket. */
    request: JsonText | null;
    verdict: JsonText | null;
    traceparent: string | null;
    receivedAt: Time;
  };
  /**
   * Maps each `operationId` to its operation. Admission and a cancel both lock this row, so a cancel that
   * arrives before its request still takes effect.
   */
  operationIds: {
    tenant: string;
    operationId: string;
    operationKey: string | null;
    cancelRequestedAt: Time | null;
    /** Set only when the id is an alias of an earlier operation: the hash of the duplicate's own request. */
    fingerprint: string | null;
  };
  /**
   * Rows that exist only to be locked, one for each `keyId` and `callId` of a capability call. Of two
   * identical calls that arrive together, the second waits here and then finds the first.
   */
  effectIds: { tenant: string; id: string };
  /** Each write that left for the outside world. `id` is `action` for the write that Writ itself sends. */
  writes: {
    operationKey: string;
    id: string;
    tenant: string;
    subject: string;
    userId: string | null;
    target: string;
    /** A hash of target, method and URL. */
    endpoint: string;
    /** A hash. Null for a body that was too large, or too slow, to compare. */
    body: string | null;
    state: 'sent' | 'lost' | 'answered' | 'refused';
    method: string;
    url: string;
    cause: string | null;
    idempotency: JsonText | null;
    sentAt: Time;
  };
  /** Calls of the HTTP API that came with an Idempotency-Key, and are done. `id` is a hash. */
  apiCalls: { tenant: string; id: string; at: Time };
  /** operations/operation.ts explains the columns. */
  operations: {
    key: string;
    tenant: string;
    operationId: string;
    runId: string;
    actionType: string;
    fingerprint: string;
    identity: JsonText;
    ticket: CompressedJson;
    ticketId: string | null;
    workflowId: string;
    workflowIdPrefix: string | null;
    host: string | null;
    /**
     * `waiting` and `urgent` mean that the operation is in the queue. `taken` means that it is running, and
     * counts against quotas and its host's capacity.
     */
    slot: 'waiting' | 'urgent' | 'taken' | null;
    requirements: JsonText | null;
    routing: JsonText | null;
    traceparent: string | null;
    placedAt: Time | null;
    provider: string | null;
    compensates: string | null;
    undoneBy: string | null;
    saga: JsonText | null;
    parentKey: string | null;
    position: number | null;
    callId: string | null;
    keyId: string | null;
    inputId: string | null;
    repeatOf: string | null;
    effect: Effect | null;
    lostWrites: JsonText | null;
    environmentKey: string | null;
    sandboxId: string | null;
    origin: string | null;
    backgroundProcess: JsonText | null;
    supervisedSince: Time | null;
    lastRead: JsonText | null;
    state: State;
    status: Status;
    phase: Phase;
    progress: string | null;
    round: number;
    recoveryToken: JsonText | null;
    manifest: CompressedJson | null;
    preconditions: JsonText | null;
    baseline: JsonText | null;
    outcome: JsonText | null;
    recovery: JsonText | null;
    saving: JsonText | null;
    evidence: JsonText | null;
    observation: JsonText | null;
    createdAt: Time;
    startedAt: Time | null;
    cancelRequestedAt: Time | null;
    cancelSignal: CancelSignal | null;
    doubtedAt: Time | null;
    savedAt: Time | null;
    finishedAt: Time | null;
    releasedAt: Time | null;
    expiredAt: Time | null;
  };
  environments: {
    key: string;
    tenant: string;
    environmentId: string;
    /**
     * Equals `environmentId` while the environment reserves that id. A unique index keeps others from taking
     * it.
     */
    heldId: string | null;
    runId: string;
    state: EnvironmentState;
    fallback: EnvironmentState | null;
    host: string;
    provider: string;
    sandboxId: string;
    spec: JsonText;
    createdBy: string;
    manifest: JsonText | null;
    snapshot: string | null;
    changes: string | null;
    ending: JsonText | null;
    endedFor: EndReason | null;
    lostAt: Time | null;
    problem: string | null;
    createdAt: Time;
    activeAt: Time;
    expiresAt: Time | null;
  };
  templates: {
    tenant: string;
    name: string;
    version: number;
    operationKey: string;
    snapshot: string;
    imageRef: string | null;
    env: JsonText;
    manifest: JsonText;
    createdAt: Time;
  };
  /** `holder` is the only sandbox that may write to the volume. */
  volumes: { tenant: string; name: string; snapshot: string | null; holder: string | null; updatedAt: Time };
  /** Kept apart from `operations`, whose rows are rewritten at every step. */
  requests: { operationKey: string; body: JsonText; routes: JsonText | null };
  operationTargets: { operationKey: string; target: string };
  phases: { operationKey: string; phase: Phase; at: Time };
  outputChunks: {
    operationKey: string;
    stream: StreamName;
    startOffset: number;
    endOffset: number;
    base64: string;
  };
  artifacts: Omit<Artifact, 'findings'> & {
    tenant: string;
    operationKey: string | null;
    findings: JsonText;
  };
  /**
   * Stored files that retention is removing from the artifact store. `goneAt` is set once they are removed.
   */
  discardedBlobs: { tenant: string; sha256: string; goneAt: Time | null };
  /** `position` counts from 1. */
  egressEvents: { operationKey: string; position: number; bytes: number; event: JsonText };
  /** `userId` is empty for a secret of the whole tenant. */
  secrets: { tenant: string; userId: string; name: string; sealed: string; updatedAt: Time };
  mintedSecrets: { operationKey: string; id: string; sealed: string };
}

export type Database = Kysely<Tables>;

/** A negative delay gives a time in the past. */
export const timeIn = (delayMs: number): Time => new Date(Date.now() + delayMs).toISOString();

export const now = (): Time => new Date().toISOString();
