import type { HttpTarget } from './targets.js';

/** A gateway gives these when it stops waiting, and the server behind it may have gone on. */
const GAVE_UP = [408, 499];
/** A resend has to arrive within the window too, so none leaves in its last tenth, or its last minute. */
const WINDOW_MARGIN = { share: 0.1, atMostMs: 60_000 };

/** Whether this answer to a write leaves its effect open. Under an idempotency key, 409 means still in progress. */
export function isUnclearStatus(status: number, target?: Pick<HttpTarget, 'idempotency'>): boolean {
  return status >= 500 || GAVE_UP.includes(status) || (status === 409 && target?.idempotency !== undefined);
}

/** Until when a write may be sent again under its first idempotency key, in milliseconds since the epoch. */
export function resendDeadline(firstSentAt: number, windowMs: number): number {
  return firstSentAt + windowMs - Math.min(windowMs * WINDOW_MARGIN.share, WINDOW_MARGIN.atMostMs);
}
