import type { Effect } from './effect.js';
import { type JsonObject, jsonBytes } from './json.js';

/** One result of `recovery.lookup`, the query that asks a target whether a write had its effect. */
export interface LookupReading {
  at: string;
  verdict: 'present' | 'absent' | 'inconclusive';
  actual: JsonObject;
  unavailable?: string;
  /** Set when `find` matched several items, which proves nothing. `actual` shows them. */
  matches?: number;
}

/** Equal readings in a row are one entry, with their count and the time of the last. */
type LookupHistory = (LookupReading & { count: number })[];

const KEPT_LOOKUPS = 10;
const KEPT_READING_BYTES = 4096;

/** Adds a reading to a history of bounded size. The values of a large reading are only in `lastLookup`. */
export function withLookup(history: LookupHistory = [], reading: LookupReading): LookupHistory {
  const kept = jsonBytes(reading.actual) > KEPT_READING_BYTES ? { ...reading, actual: {} } : reading;
  const seenIn = ({ verdict, actual, unavailable, matches }: LookupReading): string =>
    JSON.stringify([verdict, actual, unavailable, matches]);
  const last = history.at(-1);
  if (last && seenIn(last) === seenIn(kept))
    return [...history.slice(0, -1), { ...kept, count: last.count + 1 }];
  return [...history, { ...kept, count: 1 }].slice(-KEPT_LOOKUPS);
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
  /** What the latest lookups saw, oldest first. */
  lookups?: LookupHistory;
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
