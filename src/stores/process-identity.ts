import { hasErrno } from '../shared/errors.js';
import { readIfExists } from './private-file.js';

/** Whether a recorded pid still means the same process, known by a part of its command line. */
export function isRunning(pid: number, commandLinePart: string): boolean {
  if (process.platform !== 'linux') return signalProcess(pid, 0);
  return readIfExists(`/proc/${pid}/cmdline`)?.includes(commandLinePart) ?? false;
}

/** False if the process was already gone. */
export function signalProcess(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch (error) {
    if (hasErrno(error, 'ESRCH')) return false;
    throw error;
  }
}
