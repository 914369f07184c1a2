import type { Home } from '../config/home.js';
import { WritError } from '../shared/errors.js';
import { poll } from '../shared/poll.js';
import { oneLine } from '../shared/text.js';
import { readIfExists } from '../stores/private-file.js';
import { cpuTimeOf } from '../stores/process-identity.js';
import { fetchHealth } from './liveness.js';
import { processesNeededBy, type StackPlan, signatureOf } from './plan.js';
import { isListening } from './ports.js';
import { logFile, type ProcessName, processNames, readPidFile, runningPid } from './processes.js';
import { temporalListens } from './temporal-server.js';

const MAX_STARTS = 3;
const HEALTH_TIMEOUT_MS = 5000;
const REPORT_AFTER_MS = 15_000;

export interface StartLimits {
  /** How long the awaited process may use no CPU before the start fails. */
  idleMs: number;
  totalMs: number;
}

const START_LIMITS: StartLimits = { idleMs: 120_000, totalMs: 20 * 60_000 };

/**
 * The first process that is not serving yet, or undefined when the stack is ready. Checking a process is
 * slow, so a caller that polls passes `servingPids` to skip the processes that have already answered.
 */
export async function firstNotReady(
  home: Home,
  plan: StackPlan,
  servingPids = new Set<number>(),
): Promise<ProcessName | undefined> {
  const serves: Record<ProcessName, () => Promise<boolean>> = {
    keeper: async () => true,
    temporal: () => temporalListens(home, plan),
    relay: () => isListening(plan.ports.ui ?? 0),
    worker: () =>
      fetchHealth(plan, HEALTH_TIMEOUT_MS).then(
        (health) => health.plan === signatureOf(plan),
        () => false,
      ),
  };
  for (const name of processesNeededBy(plan)) {
    const pid = runningPid(home, name);
    if (!pid || !(servingPids.has(pid) || (await serves[name]()))) return name;
    servingPids.add(pid);
  }
  return undefined;
}

/**
 * Waits for the stack to be ready. A slow machine may need minutes, so this keeps waiting while the awaited
 * process uses CPU, up to `totalMs`. It fails early if a process keeps crashing.
 */
export async function awaitReady(
  home: Home,
  plan: StackPlan,
  progress: (message: string) => void,
  { idleMs, totalMs } = START_LIMITS,
): Promise<void> {
  const began = performance.now();
  const pidFileOf = (name: ProcessName): string => JSON.stringify(readPidFile(home, name));
  // Ignore pid files left by an earlier supervisor: their start counts are not about this start.
  const earlierPidFiles = new Set(processNames.map(pidFileOf));
  const isCrashLooping = (name: ProcessName): boolean =>
    !earlierPidFiles.has(pidFileOf(name)) && (readPidFile(home, name)?.starts ?? 0) > MAX_STARTS;
  let last = { activity: '', at: began };
  const servingPids = new Set<number>();
  await poll(async () => {
    const awaited = await firstNotReady(home, plan, servingPids);
    if (!awaited) return true;
    const crashing = processesNeededBy(plan).find(isCrashLooping);
    if (crashing) throw startFailure(home, crashing, 'it ends each time that it is started');
    const now = performance.now();
    const pid = runningPid(home, awaited);
    const activity = `${awaited} ${pid} ${pid && cpuTimeOf(pid)}`;
    if (activity !== last.activity) last = { activity, at: now };
    if (now - last.at > idleMs)
      throw startFailure(home, awaited, `it has ${pid ? 'done nothing' : 'not run'} for ${idleMs / 1000} s`);
    if (now - began > totalMs)
      throw startFailure(home, awaited, `it is still not ready after ${totalMs / 1000} s`);
    if (now - began > REPORT_AFTER_MS) progress(`Starting Writ: waiting for the ${awaited} process`);
    return false;
  });
}

function startFailure(home: Home, name: ProcessName, reason: string): WritError {
  const log = logFile(home, name);
  const lastLine = readIfExists(log)?.trim().split('\n').at(-1);
  const next = lastLine
    ? `Read ${log}, which ends:\n${oneLine(lastLine, 2000)}`
    : `It has logged nothing in ${log}. Run \`writ doctor\`, and check that the machine has free memory and disk.`;
  return new WritError('stack_failed', `The ${name} process does not come up: ${reason}. ${next}`);
}
