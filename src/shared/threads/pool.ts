import { once } from 'node:events';
import { Worker } from 'node:worker_threads';
import pLimit from 'p-limit';
import { type ErrorCode, hasErrno } from '../errors.js';
import { KeyedMutex } from '../keyed-mutex.js';
import { limits } from '../limits.js';
import type { TaskCall } from './tasks.js';

const IDLE_MS = 30_000;
/**
 * A large stack, because json-p3 (JSONPath) passes a list's items as arguments, at eight bytes of stack each.
 */
const STACK_MB = 64;

export type Reply =
  | { state: 'finished'; result: unknown }
  | { state: 'failed'; code?: ErrorCode; message: string; problem?: string }
  | { state: 'over-limit' };

/**
 * Worker threads that start on demand and end when idle. Each owner gets one thread at a time, so that no
 * owner can fill the pool.
 */
export class ThreadPool {
  readonly #owners = new KeyedMutex();
  readonly #slots = pLimit(limits.threads);
  readonly #idle = new Map<Worker, NodeJS.Timeout>();

  run(owner: string, call: TaskCall, signal?: AbortSignal): Promise<Reply> {
    return this.#owners.take(owner, () => this.#slots(() => this.#send(call, signal)), signal);
  }

  async #send(call: TaskCall, signal?: AbortSignal): Promise<Reply> {
    signal?.throwIfAborted();
    const thread = this.#acquire();
    try {
      thread.postMessage(call);
      const [reply] = await once(thread, 'message', { signal });
      // Do not reuse a thread whose task was stopped halfway: its modules may be in any state.
      if (reply.state === 'over-limit') void thread.terminate();
      else this.#release(thread);
      return reply;
    } catch (error) {
      void thread.terminate();
      if (hasErrno(error, 'ERR_WORKER_OUT_OF_MEMORY')) return { state: 'over-limit' };
      throw error;
    }
  }

  #acquire(): Worker {
    const [thread] = this.#idle.keys();
    if (!thread) {
      const resourceLimits = { maxOldGenerationSizeMb: limits.threadMemoryMb, stackSizeMb: STACK_MB };
      const started = new Worker(new URL('./thread-main.js', import.meta.url), { resourceLimits });
      // Ignore errors from a thread that is being terminated. With no listener, they would crash the process.
      return started.on('error', () => {});
    }
    clearTimeout(this.#idle.get(thread));
    this.#idle.delete(thread);
    thread.ref();
    return thread;
  }

  #release(thread: Worker): void {
    const end = (): void => {
      this.#idle.delete(thread);
      void thread.terminate();
    };
    thread.unref();
    this.#idle.set(thread, setTimeout(end, IDLE_MS).unref());
  }
}
