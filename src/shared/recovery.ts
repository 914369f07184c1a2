import type { Effect } from './effect.js';
import type { JsonObject } from './json.js';

/** One result of `recovery.lookup`, the query that asks a target whether a write had its effect. */
export interface LookupReading {
  at: string;
  verdict: 'present' | 'absent' | 'inconclusive';
  actual: JsonObject;
  unavailable?: string;
  /** Set when `find` matched several items, which proves nothing. `actual` shows them. */
  matches?: number;
}

/** How a doubt ended. */
export interface Resolution {
  /** `target` is the target's own record of the attempt, such as a transaction's status. */
  by: 'lookup' | 'resend' | 'target' | 'cancel' | 'person';
  at: string;
  effect: Effect;
  who?: string;
  /** The start of the hash of the API token that a person used. */
  token?: string;
  reason?: string;
}

/** What an Observation says of an action whose outcome was, or still is, in doubt. */
export interface RecoveryReport {
  /** When the action was first sent. */
  sentAt?: string;
  sends?: number;
  lastLookup?: LookupReading;
  nextLookupAt?: string;
  whyNotResent?: string;
  /** Set when a fresh ticket is all that a resend needs. */
  needsTicket?: boolean;
  resolution?: Resolution;
}

/** Everything that the ledger keeps about a doubt. */
export interface Recovery extends Omit<RecoveryReport, 'sends'> {
  sends: { at: string; ticketId: string }[];
  /** When the last sender closed its connection, or was known dead. Absent while a resend is on its way. */
  closedAt?: string;
  /** No resend before this time, which comes from the target's Retry-After. */
  notBefore?: string;
  /** The target's answer to a resend that it refused. No further resend follows. */
  refusal?: string;
  /** When the last completed reconciliation began. */
  lookedAt?: string;
  /** `recovery.cancel` is stopping a job that is known to have begun. */
  isJobKnown?: boolean;
  cancelSentAt?: string;
  /**
   * The id of a host that was lost after it recorded its intent to send. It may only be frozen, and still
   * send later.
   */
  silentSender?: string;
  /** The operation was in flight in a restored backup, so any number of unrecorded sends may have followed. */
  isRestored?: boolean;
}

export function reportOf(recovery: Recovery): RecoveryReport {
  const { sentAt, sends, lastLookup, nextLookupAt, whyNotResent, needsTicket, resolution } = recovery;
  const known = { sentAt, sends: sends.length, lastLookup };
  return resolution ? { ...known, resolution } : { ...known, nextLookupAt, whyNotResent, needsTicket };
}
