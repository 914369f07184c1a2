import { type ErrorCode, WritError } from '../errors.js';
import { limits } from '../limits.js';
import { ThreadPool } from './pool.js';
import { runWithin, tasks } from './tasks.js';

const pool = new ThreadPool();

/** Who a task runs for. */
export interface Requester {
  /** A tenant, or the target whose answer is compared. Each owner gets one thread at a time. */
  owner: string;
  /** Aborts the task. */
  signal?: AbortSignal;
}

interface OffloadOptions<Args> {
  /** The `import.meta.url` of the module that calls `offload`, which must do so at its top level. */
  moduleUrl: string;
  /** How long the task may run on a thread. Default: `limits.threadMs`. */
  timeoutMs?: number;
  /** The error for a task that exceeds its time or memory. It reads "SUBJECT takes more than ... ADVICE". */
  overLimit: { code: ErrorCode; subject: string; advice: string };
  /**
   * Whether to skip the try on the main thread. The time limit cannot interrupt a built-in, such as `split`,
   * on a large input.
   */
  isLarge?(args: Args): boolean;
  /** If false, input that is not large runs to its end on the main thread. Default: true. */
  isStoppable?: boolean;
}

/**
 * Wraps a function whose running time a request, a workload or a target controls. A call gets a few
 * milliseconds on the main thread, which is enough for ordinary input, and otherwise starts over on a
 * worker thread. So the function must be pure, and take and return plain data.
 *
 * The function must also load nothing on first use. A module of Node that is stopped while it loads stays
 * broken for the whole process. test/unit/stoppable-tasks.test.js checks this for every task.
 */
export function offload<Args extends unknown[], Result>(
  work: (...args: Args) => Result,
  { moduleUrl, timeoutMs = limits.threadMs, overLimit, isLarge, isStoppable = true }: OffloadOptions<Args>,
): (requester: Requester, ...args: Args) => Promise<Result> {
  const id = `${moduleUrl}#${work.name}`;
  tasks.set(id, work as (...args: unknown[]) => unknown);
  return async ({ owner, signal }, ...args) => {
    if (!isLarge?.(args)) {
      if (!isStoppable) return work(...args);
      const finished = runWithin(limits.mainThreadMs, () => work(...args));
      if (finished) return finished.result;
    }

    const reply = await pool.run(owner, { id, moduleUrl, args, timeoutMs }, signal);
    if (reply.state === 'finished') return reply.result as Result;
    if (reply.state === 'failed')
      throw reply.code
        ? new WritError(reply.code, reply.message, { problem: reply.problem })
        : new Error(reply.message);
    const { code, subject, advice } = overLimit;
    const problem = `${subject} takes more than ${timeoutMs / 1000} s or ${limits.threadMemoryMb} MB`;
    throw new WritError(code, `${problem}. ${advice}`, { problem });
  };
}
