import { createContext, Script } from 'node:vm';
import { hasErrno } from '../errors.js';

/** Each task's function, by its id. A thread fills its own copy by importing the task's module. */
export const tasks = new Map<string, (...args: never[]) => unknown>();

export interface TaskCall {
  id: string;
  moduleUrl: string;
  args: unknown[];
  timeoutMs: number;
}

const script = new Script('work()');
let context: { work?: () => unknown } | undefined;

/**
 * Runs synchronous work, and stops it at the time limit. Returns undefined if it ran out of time or of stack.
 */
export function runWithin<Result>(timeoutMs: number, work: () => Result): { result: Result } | undefined {
  context ??= createContext({});
  context.work = work;
  try {
    return { result: script.runInContext(context, { timeout: timeoutMs }) };
  } catch (error) {
    if (error instanceof RangeError || hasErrno(error, 'ERR_SCRIPT_EXECUTION_TIMEOUT')) return undefined;
    throw error;
  } finally {
    context.work = undefined;
  }
}
