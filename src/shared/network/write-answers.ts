import type { HttpTarget } from './targets.js';

/** A reverse proxy sends these statuses when it stops waiting, while the server behind it may carry on. */
const GAVE_UP = [408, 499];
/**
 * A resend must also arrive within the key's window, so the window's end is not used: a tenth, at most a
 * minute.
 */
const WINDOW_MARGIN = { share: 0.1, atMostMs: 60_000 };

/** Whether this answer to a write leaves its effect open. Under an idempotency key, 409 means still in progress. */
export function isUnclearStatus(status: number, target?: Pick<HttpTarget, 'idempotency'>): boolean {
  return status >= 500 || GAVE_UP.includes(status) || (status === 409 && target?.idempotency !== undefined);
}

/** Until when a write may be sent again under its first idempotency key, in milliseconds since the epoch. */
export function resendDeadline(firstSentAt: number, windowMs: number): number {
  return firstSentAt + windowMs - Math.min(windowMs * WINDOW_MARGIN.share, WINDOW_MARGIN.atMostMs);
}
