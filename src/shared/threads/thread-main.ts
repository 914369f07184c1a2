// A worker thread of the pool. It runs one task at a time.

import { parentPort } from 'node:worker_threads';
import { messageOf, WritError } from '../errors.js';
import type { Reply } from './pool.js';
import { runWithin, type TaskCall, tasks } from './tasks.js';

async function replyTo({ id, moduleUrl, args, timeoutMs }: TaskCall): Promise<Reply> {
  try {
    await import(moduleUrl);
    const work = tasks.get(id);
    if (!work) throw new Error(`There is no task ${id}`);
    const finished = runWithin(timeoutMs, () => work(...(args as never[])));
    return finished ? { state: 'finished', ...finished } : { state: 'over-limit' };
  } catch (error) {
    const known = error instanceof WritError ? error : undefined;
    return { state: 'failed', code: known?.code, problem: known?.problem, message: messageOf(error) };
  }
}

parentPort?.on('message', async (call: TaskCall) => parentPort?.postMessage(await replyTo(call)));
