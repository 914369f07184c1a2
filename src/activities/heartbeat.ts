import { Context } from '@temporalio/activity';
import { ApplicationFailure } from '@temporalio/common';
import { WritError } from '../shared/errors.js';
import { MOVED_SIGNAL } from '../shared/temporal-names.js';
import { Moved } from '../stores/ledger/operations/row-updater.js';

const HEARTBEAT_EVERY_MS = 1000;

/**
 * Runs a regular activity's work with heartbeats, and sets each failure's type to its error code. Every
 * failure is retryable, since each step is safe to repeat. The exception is `Moved`: the operation now
 * belongs to another host, so a retry on this host cannot succeed.
 */
export async function withHeartbeat<T>(work: (cancelled: AbortSignal) => Promise<T>): Promise<T> {
  const context = Context.current();
  const timer = setInterval(() => context.heartbeat(), HEARTBEAT_EVERY_MS);
  try {
    return await work(context.cancellationSignal);
  } catch (error) {
    if (error instanceof Moved) throw ApplicationFailure.nonRetryable(error.message, MOVED_SIGNAL);
    const type = error instanceof WritError ? error.code : 'internal';
    throw ApplicationFailure.fromError(error, { type, nonRetryable: false });
  } finally {
    clearInterval(timer);
  }
}
