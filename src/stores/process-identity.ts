import { spawnSync } from 'node:child_process';
import { hasErrno } from '../shared/errors.js';
import { readIfExists } from './private-file.js';

/**
 * How long a pid that `ps` has matched is trusted without running `ps` again. Callers ask ten times a second,
 * each `ps` starts a process, and no pid is reused this soon.
 */
const TRUST_PID_FOR_MS = 1000;

let recentlySeen = new Map<string, number>();

/** Whether a recorded pid still belongs to the same process, identified by a part of its command line. */
export function isRunning(pid: number, commandLinePart: string): boolean {
  if (process.platform === 'linux')
    return readIfExists(`/proc/${pid}/cmdline`)?.includes(commandLinePart) ?? false;
  const now = performance.now();
  recentlySeen = new Map([...recentlySeen].filter(([, at]) => now - at < TRUST_PID_FOR_MS));
  const key = `${pid} ${commandLinePart}`;
  // `ps` separates the arguments with spaces, while /proc ends each with a NUL.
  const isSame = recentlySeen.has(key)
    ? signalProcess(pid, 0)
    : `${ps(pid, 'command')} `.includes(commandLinePart.replaceAll('\0', ' '));
  if (isSame) recentlySeen.set(key, now);
  return isSame;
}

/** The process's CPU time, as opaque text. Compare two readings to learn whether the process has run. */
export function cpuTimeOf(pid: number): string {
  if (process.platform !== 'linux') return ps(pid, 'time');
  const afterName = readIfExists(`/proc/${pid}/stat`)?.split(') ').at(-1) ?? '';
  // User and system time, of the process and of its children.
  return afterName.split(' ').slice(11, 15).join(' ');
}

function ps(pid: number, column: 'command' | 'time'): string {
  const { stdout, error } = spawnSync('/bin/ps', ['-ww', '-o', `${column}=`, '-p', String(pid)], {
    encoding: 'utf8',
    // In the C locale, `ps` would escape the letters of a path that are not ASCII.
    env: { LC_ALL: 'en_US.UTF-8' },
  });
  if (error) throw error;
  return stdout.trim();
}

/** Returns false if the process was already gone. */
export function signalProcess(pid: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(pid, signal);
  } catch (error) {
    if (hasErrno(error, 'ESRCH')) return false;
    throw error;
  }
}
