import type { Selectable } from 'kysely';
import { isFaultOfRoute, type Routing, untriedOf } from '../../../request/routing.js';
import type { SkippedArtifact } from '../../../shared/artifact.js';
import type { CancelSignal } from '../../../shared/cancel-signal.js';
import type { Effect } from '../../../shared/effect.js';
import type { Failure } from '../../../shared/errors.js';
import type { Json } from '../../../shared/json.js';
import type {
  Background,
  CheckResult,
  LostWrite,
  Observation,
  Phase,
  Status,
} from '../../../shared/observation.js';
import type { Outcome } from '../../../shared/outcome.js';
import type { Requirements } from '../../../shared/placement.js';
import type { Identity, Manifest } from '../../../shared/record.js';
import type { LookupReading, Recovery, Resolution } from '../../../shared/recovery.js';
import type { TicketClaims } from '../../../shared/ticket.js';
import { rowCodec } from '../database/rows.js';
import type { Tables } from '../database/tables.js';
import type { Offsets } from './live-output.js';
import type { State } from './states.js';

/** The artifacts that could not be saved, and the error if that fails the operation. */
export interface Saving {
  skipped: SkippedArtifact[];
  error?: Failure;
  /** The URI of what a one-off action changed in its workspace. */
  changes?: string;
}

/** One attempt at a step, or at the undo of a step. */
export interface SagaRun {
  name: string;
  isUndo?: boolean;
  /** Why the attempt could not be admitted. It then has no operation. */
  refusal?: Failure;
  /** A person has asked for another attempt at this failed undo. */
  isRetried?: boolean;
  /** A person has done this failed undo by hand. */
  resolution?: Resolution;
}

/** The progress of a capability's steps. What became of each run is in that run's own operation. */
export interface Saga {
  version: 1;
  /** In the order in which they began. */
  runs: SagaRun[];
  /** Why the steps stopped. Once this is set, only undos run. */
  failure?: Failure;
  /** For the undo of a whole call: the steps whose effect it cannot undo. */
  kept?: string[];
  /** The saga was unfinished in a restored backup, so unrecorded runs may have followed. */
  isRestored?: boolean;
  /** A person has ended the saga, and stated what effect remains. */
  resolution?: Resolution;
}

export interface NewOperation {
  tenant: string;
  operationId: string;
  runId: string;
  actionType: string;
  /** The hash of the request, without its ticket. */
  fingerprint: string;
  identity: Identity;
  ticket: TicketClaims;
  /** The workflow that drives the operation. Any other workflow only waits for the result. */
  workflowId: string;
  /**
   * Absent while the operation is in the queue, if it ended in the queue, or if its host was declared lost.
   */
  host?: string;
  requirements?: Requirements;
  /** The caller's W3C trace context. */
  traceparent?: string;
  /** For a capability with several routes (alternative actions): their ranking, and which is being tried. */
  routing?: Routing;
  /** Absent until the operation is placed, and when it needs no sandbox. */
  provider?: string;
  /** For a compensation: the key of the operation to undo. */
  compensates?: string;
  /** Set on a call of a capability with steps. Such an operation has no host: its children do the work. */
  saga?: Saga;
  /** For a step of a capability, or the undo of a step: the key of the operation that runs the steps. */
  parentKey?: string;
  /** The index of this operation in its parent's `saga.runs`. */
  position?: number;
  environmentKey?: string;
  /** Set when the operation runs in a sandbox that another operation made. */
  sandboxId?: string;
}

/** A process tree that has outlived the action that started it. */
export interface BackgroundProcess {
  /** The name by which the sandbox provider knows the process. */
  name: string;
  takesInput: boolean;
  isTerminal: boolean;
  report: Background;
  /** Set if the process was restored from memory: the `operationId` of the action that started it. */
  startedBy?: string;
}

/** Every field of an operation. `Operation` says which of them each state guarantees. */
interface OperationFields extends NewOperation {
  /** Writ's own id, unique across tenants. A sandbox that the operation creates gets the same id. */
  key: string;
  /**
   * The id prefix of the operation's other workflows, such as its `reconciliation` workflow. Stored, so that an upgrade
   * never changes the id of an open workflow. Absent in rows from before format 0015.
   */
  workflowIdPrefix?: string;
  ticketId?: string;
  /**
   * The hashes by which a duplicate call of a capability is found. See `EffectIdentity`. `callId` covers the
   * caller, the capability and the input.
   */
  callId?: string;
  /** The hash of the capability's business key, such as an order id. */
  keyId?: string;
  /** The hash of the capability's input. */
  inputId?: string;
  /** The operationId of an identical earlier call, whose effect the caller asked to have a second time. */
  repeatOf?: string;
  /** The final Observation's effect, copied for queries. Absent in rows that finished before format 0008. */
  effect?: Effect;
  /** The operationId of the compensation that undid this operation. */
  undoneBy?: string;
  /**
   * The first few writes through the proxy that are in doubt. A background process may add more after the
   * operation has finished.
   */
  lostWrites?: LostWrite[];
  /** `waiting` or `urgent` while in the queue, and `taken` while using a unit of its host's capacity. */
  slot?: NonNullable<Tables['operations']['slot']>;
  /** When the operation got its host. Updates by a previous host carry an older value, and are refused. */
  placedAt?: string;
  /** The position in the state machine of states.ts. Callers never see it. */
  state: State;
  /** The status that callers see. */
  status: Status;
  /** The step that is running, or that ran last. */
  phase: Phase;
  progress?: string;
  /** The number of the current attempt. An update that names an earlier round is refused. */
  round: number;
  /**
   * What the channel needs in order to find the attempt after a crash, such as a process's name. Null in the
   * state `started`.
   */
  recoveryToken?: Json;
  /** Describes the sandbox, and how each of its limits is enforced. */
  manifest?: Manifest;
  preconditions?: CheckResult[];
  /** The result of `recovery.lookup` before the action ran. */
  baseline?: LookupReading;
  outcome?: Outcome;
  recovery?: Recovery;
  saving?: Saving;
  evidence?: CheckResult[];
  /** Provisional while the operation is in doubt. Only a person's correction changes a final Observation. */
  observation?: Omit<Observation, 'effectBasis'> & Partial<Observation>;
  /** The snapshot that the sandbox was created from. */
  origin?: string;
  backgroundProcess?: BackgroundProcess;
  /** Set until the host has saved the background process's output and cleaned up. */
  supervisedSince?: string;
  /** The part of the background process's output that was read last, and by which operation. */
  lastRead?: { by: string; from: Offsets; to: Offsets };
  createdAt: string;
  startedAt?: string;
  cancelRequestedAt?: string;
  /** The signal that the command gets before it is killed, if the first cancel named one. */
  cancelSignal?: CancelSignal;
  doubtedAt?: string;
  savedAt?: string;
  finishedAt?: string;
  releasedAt?: string;
  expiredAt?: string;
}

type InState<Name extends State, Present extends keyof OperationFields = never> = Name extends State
  ? OperationFields & { state: Name } & Required<Pick<OperationFields, Present>>
  : never;

export type Operation =
  | InState<'pending'>
  | InState<'started' | 'sent', 'startedAt' | 'recoveryToken'>
  | InState<'answered' | 'saved', 'outcome'>
  | InState<'in_doubt' | 'in_doubt_saved', 'outcome' | 'recovery' | 'doubtedAt'>
  | InState<'finished', 'outcome' | 'observation' | 'finishedAt'>
  | InState<'released', 'outcome' | 'observation' | 'finishedAt' | 'releasedAt'>
  | InState<'expired', 'observation' | 'finishedAt' | 'releasedAt' | 'expiredAt'>;

export type OperationIn<Some extends State> = Extract<Operation, { state: Some }>;

/** Fields to write. The state is not among them, since only `TRANSITIONS` changes that. */
export type OperationChanges = Partial<Omit<OperationFields, 'state'>>;

/**
 * Whether the `reconciliation` workflow runs the remaining steps. It takes over when the operation is first
 * in doubt, and the `execution` workflow then only waits.
 */
export const isInReconciliation = ({ recovery }: Pick<Operation, 'recovery'>): boolean =>
  recovery !== undefined;

/** Whether the current route has failed, provably with no effect, and another route is left to try. */
export function isDueToReroute({ state, routing, outcome, recovery, cancelRequestedAt }: Operation): boolean {
  if (state !== 'answered' || !routing || recovery || cancelRequestedAt) return false;
  if (outcome.effect !== 'none' || outcome.isLastRoute) return false;
  return isFaultOfRoute(outcome) && untriedOf(routing).length > 0;
}

export const { fromRow, toColumns } = rowCodec<Selectable<Tables['operations']>, Operation>(
  [
    'identity',
    'requirements',
    'routing',
    'recoveryToken',
    'preconditions',
    'baseline',
    'outcome',
    'recovery',
    'saving',
    'evidence',
    'observation',
    'backgroundProcess',
    'lastRead',
    'lostWrites',
    'saga',
  ],
  ['ticket', 'manifest'],
);
