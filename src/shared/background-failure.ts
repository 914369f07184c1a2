import { messageOf } from './errors.js';

/** The same message is logged at most this often, so that retries during an outage do not fill the log. */
const REPEAT_AFTER_MS = 10_000;

const recent = new Set<string>();

/**
 * A `catch` handler for work that nobody awaits. The failure becomes a process warning, which a worker
 * writes to its log. `task` completes the sentence "… failed".
 */
export function logFailure(task: string): (cause: unknown) => void {
  return (cause) => {
    const message = `${task} failed: ${messageOf(cause)}`;
    if (recent.has(message)) return;
    recent.add(message);
    setTimeout(() => recent.delete(message), REPEAT_AFTER_MS).unref();
    process.emitWarning(new Error(message, { cause }));
  };
}
