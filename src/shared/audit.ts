import type { KeyObject } from 'node:crypto';
import canonicalize from 'canonicalize';
import { type Envelope, envelopeSchema, unseal } from './dsse.js';
import { WritError } from './errors.js';
import { sha256 } from './fingerprint.js';
import { isObject } from './json.js';
import type { Actor } from './record.js';

export const CHECKPOINT_TYPE = 'application/vnd.writ.checkpoint.v1+json';

type AuditEvent =
  | `ticket.${'issued' | 'denied' | 'revoked'}`
  | `approval.${'requested' | 'approved' | 'denied' | 'withdrawn' | 'lifted'}`
  | `operation.${'admitted' | 'duplicate' | 'rejected' | 'cancel_requested' | 'resolved' | 'finished' | 'carried'}`
  | `token.${'created' | 'revoked'}`
  | `console.${'link_created' | 'logged_in' | 'logged_out'}`
  | `profile.${'imported' | 'revoked' | 'removed'}`
  | `login.${'stored' | 'removed'}`
  | `secret.${'set' | 'removed'}`
  | `host.${'drained' | 'resumed' | 'forgotten'}`
  | `tenant.${'exported' | 'purged' | 'restored'}`
  | `tools.${'pinned' | 'held' | 'accepted'}`
  | 'artifact.released'
  | 'volume.removed'
  | 'key.rotated';

/** What a caller supplies for an audit entry. `appendAudit` adds the rest. */
export interface AuditFact {
  event: AuditEvent;
  /** Absent for what Writ did by itself, and for a caller that used Temporal directly. */
  actor?: Actor;
  operationId?: string;
  details?: object;
}

export interface AuditEntry extends AuditFact {
  version: 1;
  tenant: string;
  /** Counts from 1, within the tenant. */
  sequence: number;
  at: string;
  /** The hash of the previous entry. Empty for the first entry. */
  previous: string;
}

/** One line of the log, as the API and an export give it. */
export interface AuditLine {
  /** Whatever the ledger holds, which may not be a valid entry if the ledger was tampered with. */
  entry: AuditEntry;
  hash: string;
  checkpoint?: Envelope;
}

/** A signed statement of an entry's hash. Through the hash chain it also covers all earlier entries. */
export interface Checkpoint {
  tenant: string;
  sequence: number;
  hash: string;
  at: string;
  /** Set only by a purge. The log may then begin at this checkpoint's entry. */
  purge?: true;
}

export type ChainEnd = Pick<Checkpoint, 'sequence' | 'hash'>;

export interface ChainReport extends ChainEnd {
  tenant?: string;
  entries: number;
  /** The last entry that a checkpoint covers. */
  signedThrough: number;
}

export const textOfEntry = (entry: AuditEntry): string => canonicalize(entry) as string;

const broken = (what: string): WritError =>
  new WritError(
    'verification_failed',
    `The audit log was tampered with: ${what}. Compare it with a backup or an export.`,
  );

export function openCheckpoint(envelope: Envelope, keys: KeyObject[], what = 'A checkpoint'): Checkpoint {
  if (!envelopeSchema.safeParse(envelope).success) throw broken('a checkpoint is no signed envelope');
  return unseal<Checkpoint>(envelope, CHECKPOINT_TYPE, keys, what);
}

export interface ChainExpectation {
  tenant?: string;
  keys: KeyObject[];
  /** An entry that is already trusted. The lines begin after it. */
  after?: ChainEnd;
  /**
   * Entries that the log must still contain, such as those of checkpoints kept elsewhere. They expose a cut
   * tail.
   */
  through?: ChainEnd[];
}

/** Walks a tenant's log in order, and throws `verification_failed` at the first flaw. */
export async function verifyChain(
  lines: AsyncIterable<AuditLine>,
  { tenant, keys, after = { sequence: 0, hash: '' }, through = [] }: ChainExpectation,
): Promise<ChainReport> {
  const report: ChainReport = { tenant, ...after, entries: 0, signedThrough: after.sequence };
  for await (const { entry, hash, checkpoint } of lines) {
    let expected = report.sequence + 1;
    if (!isObject(entry) || sha256(textOfEntry(entry)) !== hash) throw broken(`entry ${expected} was edited`);
    report.tenant ??= entry.tenant;
    // A purge removes all entries before its own. Only its signed checkpoint distinguishes that from
    // tampering.
    const signed = checkpoint && openCheckpoint(checkpoint, keys, `The checkpoint at entry ${expected}`);
    const isPurge = report.entries === 0 && signed?.purge === true;
    if (isPurge) expected = Math.max(expected, entry.sequence);
    if (entry.tenant !== report.tenant) throw broken(`entry ${expected} is another tenant's`);
    if (entry.sequence !== expected)
      throw broken(`entry ${entry.sequence} stands where ${expected} should, so one was dropped or moved`);
    if (!isPurge && entry.previous !== report.hash)
      throw broken(`entry ${expected} does not follow from the one before, so one of them was edited`);
    const witnesses = [
      ...(signed ? [signed] : []),
      ...through.filter(({ sequence }) => sequence === expected),
    ];
    if (witnesses.some((witness) => witness.hash !== hash))
      throw broken(`entry ${expected} differs from its checkpoint, so the log was rewritten up to there`);
    Object.assign(report, { sequence: expected, hash, entries: report.entries + 1 });
    if (signed) report.signedThrough = expected;
  }
  const reached = Math.max(0, ...through.map(({ sequence }) => sequence));
  if (reached > report.sequence)
    throw broken(`it ends at entry ${report.sequence} and once reached ${reached}, so its tail was cut`);
  return report;
}
