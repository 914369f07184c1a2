import type { Selectable } from 'kysely';
import type { SkippedArtifact } from '../../shared/artifact.js';
import type { Failure } from '../../shared/errors.js';
import type { Json } from '../../shared/json.js';
import type { CheckResult, Observation, Phase, Status } from '../../shared/observation.js';
import type { Outcome } from '../../shared/outcome.js';
import type { Identity, Manifest } from '../../shared/record.js';
import type { LookupReading, Recovery } from '../../shared/recovery.js';
import type { TicketClaims } from '../../shared/ticket.js';
import type { Tables } from './tables.js';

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
  host: string;
  /** Empty when nothing of it runs in a sandbox. */
  provider: string;
  /** The key of the operation that it undoes. */
  compensates?: string;
}

export interface Operation extends NewOperation {
  /** Writ's own id, unique across tenants. It also names the sandbox. */
  key: string;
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
  /** Provisional while it is in doubt. The final one is written once. */
  observation?: Observation;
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

type Row = Selectable<Tables['operations']>;

const jsonColumns = new Set<string>([
  'identity',
  'ticket',
  'note',
  'manifest',
  'preconditions',
  'baseline',
  'outcome',
  'recovery',
  'saving',
  'evidence',
  'observation',
] satisfies (keyof Row)[]);

export function fromRow(row: Row): Operation {
  const entries = Object.entries(row)
    .filter(([, value]) => value !== null)
    .map(([column, value]) => [column, jsonColumns.has(column) ? JSON.parse(String(value)) : value]);
  return Object.fromEntries(entries);
}

/** A field that is given as undefined clears its column. */
export function toColumns(fields: Partial<Operation>): Partial<Row> {
  const entries = Object.entries(fields).map(([column, value]) => {
    if (value === undefined) return [column, null];
    return [column, jsonColumns.has(column) ? JSON.stringify(value) : value];
  });
  return Object.fromEntries(entries);
}
