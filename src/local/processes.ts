import { spawn } from 'node:child_process';
import { closeSync, openSync } from 'node:fs';
import { join } from 'node:path';
import type { Home } from '../config/home.js';
import { poll } from '../shared/poll.js';
import { readState, writeState } from '../stores/private-file.js';
import { isRunning, signalProcess } from '../stores/process-identity.js';

const STOP_GRACE_MS = 8000;

/** In the order in which they are stopped. */
export const processNames = ['keeper', 'worker', 'relay', 'temporal'] as const;
export type ProcessName = (typeof processNames)[number];

export interface ProcessNote {
  pid: number;
  /** Of what it was started with. */
  signature?: string;
  /** How many times its supervisor has started it. */
  starts?: number;
}

const noteFile = (home: Home, name: ProcessName): string => join(home.run, `${name}.json`);
export const logFile = (home: Home, name: ProcessName): string => join(home.logs, `${name}.log`);

export function readNote(home: Home, name: ProcessName): ProcessNote | undefined {
  return readState<ProcessNote>(noteFile(home, name));
}

export function writeNote(home: Home, name: ProcessName, note: ProcessNote): void {
  writeState(noteFile(home, name), note);
}

/** Undefined unless the noted pid is still that process of this home. */
export function runningPid(home: Home, name: ProcessName): number | undefined {
  const pid = readNote(home, name)?.pid;
  const tag = name === 'temporal' ? home.temporalDatabase : `${name}-main.js\0${home.root}\0`;
  return pid && isRunning(pid, tag) ? pid : undefined;
}

/** Starts a process that outlives its parent, and gives its pid. */
export function launch(home: Home, name: ProcessName, [program = '', ...args]: string[]): number | undefined {
  const log = openSync(logFile(home, name), 'a', 0o600);
  // Temporal's server then takes a tenth less CPU, and 60 MB more.
  const collector = name === 'temporal' && { GOGC: '200' };
  const env = { ...collector, ...process.env, TEMPORAL_VERSION_CHECK_DISABLED: '1' };
  const child = spawn(program, args, { cwd: '/', env, detached: true, stdio: ['ignore', log, log] });
  closeSync(log);
  // A failed start shows as a missing pid.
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
