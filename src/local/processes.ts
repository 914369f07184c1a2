import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import type { Home } from '../config/home.js';
import { poll } from '../shared/poll.js';
import { readState, writeState } from '../stores/private-file.js';
import { isRunning, signalProcess } from '../stores/process-identity.js';

const STOP_GRACE_MS = 8000;

/**
 * The processes of the local stack, in the order in which they are stopped. `keeper` is the process
 * supervisor, and `relay` guards access to the embedded Temporal server.
 */
export const processNames = ['keeper', 'worker', 'relay', 'temporal'] as const;
export type ProcessName = (typeof processNames)[number];

export interface PidFile {
  pid: number;
  /** A hash of the settings that the process was started with. */
  signature?: string;
  /** How many times the current supervisor has started the process. */
  starts?: number;
}

const pidFilePath = (home: Home, name: ProcessName): string => join(home.run, `${name}.json`);
export const logFile = (home: Home, name: ProcessName): string => join(home.logs, `${name}.log`);

export function readPidFile(home: Home, name: ProcessName): PidFile | undefined {
  return readState<PidFile>(pidFilePath(home, name));
}

export function writePidFile(home: Home, name: ProcessName, content: PidFile): void {
  writeState(pidFilePath(home, name), content);
}

/**
 * The pid in the pid file, or undefined if that process has ended or the pid now belongs to another program.
 */
export function runningPid(home: Home, name: ProcessName): number | undefined {
  const pid = readPidFile(home, name)?.pid;
  const tag = name === 'temporal' ? home.temporalDatabase : `${name}-main.js\0${home.root}\0`;
  return pid && isRunning(pid, tag) ? pid : undefined;
}

/** Starts a process that outlives its parent, and returns its pid. */
export function launch(home: Home, name: ProcessName, [program, ...args]: string[]): number | undefined {
  if (!program) throw new Error(`The ${name} process has no command`);
  const log = openSync(logFile(home, name), 'a', 0o600);
  // With GOGC=200, Temporal's server uses about 10% less CPU and 60 MB more memory.
  const goSettings = name === 'temporal' && { GOGC: '200' };
  const env = { ...goSettings, ...process.env, TEMPORAL_VERSION_CHECK_DISABLED: '1' };
  const child = spawn(program, args, { cwd: '/', env, detached: true, stdio: ['ignore', log, log] });
  closeSync(log);
  // Ignore the error event: the caller sees a failed start as an undefined pid.
  child.on('error', () => {}).unref();
  return child.pid;
}

export async function stopProcess(home: Home, name: ProcessName): Promise<boolean> {
  const pid = runningPid(home, name);
  if (!pid) return false;
  signalProcess(pid, 'SIGTERM');
  const deadline = Date.now() + STOP_GRACE_MS;
  await poll(() => {
    if (runningPid(home, name) !== pid) return true;
    if (Date.now() > deadline) signalProcess(pid, 'SIGKILL');
    return false;
  });
  return true;
}
