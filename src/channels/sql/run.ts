import type { SendAttempt } from '../common/remote/send-attempt.js';
import type { SqlPayload } from './action.js';
import type { SqlContext, SqlDriver, SqlSession } from './driver.js';

const STOP_WITHIN_MS = 5000;

/** One try of an action, on a session that has logged in. */
export interface SqlRun {
  payload: SqlPayload;
  driver: SqlDriver;
  session: SqlSession;
  sendAttempt: SendAttempt;
  context: SqlContext;
}

/** Runs the part of a try in which the caller's statements may be running. */
export type Cancellable = <T>(work: () => Promise<T>) => Promise<T>;

/**
 * Ends `work` on a timeout or a cancel. Within `cancellable`, the server is asked to stop the statement. Elsewhere the
 * socket is just closed: a BEGIN in a pooler's queue has nothing to cancel, and a COMMIT may complete in any case.
 */
export async function stoppable<T>(
  { session, sendAttempt: { signal } }: SqlRun,
  work: (cancellable: Cancellable) => Promise<T>,
): Promise<T> {
  const { socket } = session;
  let stopping: Promise<unknown> | undefined;
  let mayBeRunning = false;
  const stop = (): void => {
    setTimeout(() => socket.destroy(), mayBeRunning ? STOP_WITHIN_MS : 0).unref();
    if (mayBeRunning) stopping = session.cancel().catch(() => socket.destroy());
  };
  signal.addEventListener('abort', stop);
  try {
    return await work(async (statements) => {
      mayBeRunning = true;
      try {
        return await statements();
      } finally {
        mayBeRunning = false;
        await stopping;
      }
    });
  } finally {
    signal.removeEventListener('abort', stop);
  }
}
