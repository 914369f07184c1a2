import type { Selectable } from 'kysely';
import { isFaultOfRoute, type Routing, untriedOf } from '../../../request/routing.js';
import type { SkippedArtifact } from '../../../shared/artifact.js';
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
import type { LookupReading, Recovery } from '../../../shared/recovery.js';
import type { TicketClaims } from '../../../shared/ticket.js';
import { rowCodec } from '../database/rows.js';
import type { Tables } from '../database/tables.js';
import type { Offsets } from './live-output.js';

/** What could not be saved, and whether that fails the operation. */
export interface Saving {
  skipped: SkippedArtifact[];
  error?: Failure;
}

export interface NewOperation {
  tenant: string;
  operationId: string;
  runId: string;
  actionType: string;
  fingerprint: string;
  identity: Identity;
  ticket: TicketClaims;
  /** The workflow that drives it. Every other one only watches. */
  workflowId: string;
  /** Empty while it is in the queue. */
  host: string;
  wants?: Requirements;
  /** The caller's W3C trace context. */
  traceparent?: string;
  /** For a capability with several routes. */
  routing?: Routing;
  /** Empty when nothing of it runs in a sandbox. */
  provider: string;
  /** The key of the operation that it undoes. */
  compensates?: string;
  environmentKey?: string;
  /** Set when it runs in a sandbox that another operation made. */
  sandboxId?: string;
}

/** A process tree that has outlived the action that started it. */
export interface BackgroundProcess {
  /** Its name on the host. */
  name: string;
  takesInput: boolean;
  isTerminal: boolean;
  report: Background;
}

export interface Operation extends NewOperation {
  /** Writ's own id, unique across tenants. It also names a sandbox that it makes. */
  key: string;
  ticketId?: string;
  /** These four are its `EffectIdentity`, for a capability that writes. */
  callId?: string;
  keyId?: string;
  inputId?: string;
  repeatOf?: string;
  /** That of its final Observation, for queries. Absent in rows that finished before format 0008. */
  effect?: Effect;
  /** The operationId of the compensation that undid it. */
  undoneBy?: string;
  /** The first few of its writes through the proxy that are in doubt. A background process may add one after the end. */
  lostWrites?: LostWrite[];
  seat?: NonNullable<Tables['operations']['seat']>;
  /** Changes with each placement, and so fences the host of the one before. */
  placedAt?: string;
  status: Status;
  phase: Phase;
  progress?: string;
  round: number;
  note?: Json;
  manifest?: Manifest;
  preconditions?: CheckResult[];
  /** `recovery.lookup`, as it read before the action. */
  baseline?: LookupReading;
  outcome?: Outcome;
  recovery?: Recovery;
  saving?: Saving;
  evidence?: CheckResult[];
  /** Provisional while it is in doubt. Only a person's correction changes the final one. */
  observation?: Omit<Observation, 'effectBasis'> & Partial<Observation>;
  /** The snapshot that its sandbox began with. */
  origin?: string;
  resident?: BackgroundProcess;
  /** Set until its host has done with the resident. */
  residentSince?: string;
  /** The part of the resident's output that was read last, and by which operation. */
  lastRead?: { by: string; from: Offsets; to: Offsets };
  createdAt: string;
  armedAt?: string;
  cancelRequestedAt?: string;
  /** Set while it is in doubt. */
  doubtedAt?: string;
  savedAt?: string;
  finishedAt?: string;
  releasedAt?: string;
  expiredAt?: string;
}

/** From its first doubt on, its own workflow only waits, and `reconciliation` takes its steps. */
export const isHandedOver = ({ recovery }: Pick<Operation, 'recovery'>): boolean => recovery !== undefined;

/** Its route has failed, provably with no effect, and another is left. */
export function isDueToReroute({ routing, outcome, recovery, cancelRequestedAt }: Operation): boolean {
  if (!routing || outcome?.effect !== 'none' || outcome.isLastRoute || recovery || cancelRequestedAt)
    return false;
  return isFaultOfRoute(outcome) && untriedOf(routing).length > 0;
}

export const { fromRow, toColumns } = rowCodec<Selectable<Tables['operations']>, Operation>(
  'identity',
  'ticket',
  'wants',
  'routing',
  'note',
  'manifest',
  'preconditions',
  'baseline',
  'outcome',
  'recovery',
  'saving',
  'evidence',
  'observation',
  'resident',
  'lastRead',
  'lostWrites',
);
