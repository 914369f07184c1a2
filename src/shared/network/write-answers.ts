import type { HttpTarget } from './targets.js';

/** A reverse proxy sends these statuses when it stops waiting, while the server behind it may carry on. */
const TIMEOUT_STATUSES = [408, 499];
/**
 * How long before an idempotency key expires Writ stops resending, so that a resend still arrives in time: a
 * tenth of the key's lifetime, and at most a minute.
 */
const WINDOW_MARGIN = { share: 0.1, atMostMs: 60_000 };

/**
 * Whether a write that got this HTTP status may or may not have had its effect. For a target with idempotency
 * keys, 409 means that the first attempt is still in progress.
 */
export function isUnclearStatus(status: number, target?: Pick<HttpTarget, 'idempotency'>): boolean {
  return (
    status >= 500 ||
    TIMEOUT_STATUSES.includes(status) ||
    (status === 409 && target?.idempotency !== undefined)
  );
}

/** Until when a write may be sent again under its first idempotency key, in milliseconds since the epoch. */
export function resendDeadline(firstSentAt: number, windowMs: number): number {
  return firstSentAt + windowMs - Math.min(windowMs * WINDOW_MARGIN.share, WINDOW_MARGIN.atMostMs);
}
