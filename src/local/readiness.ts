import type { Home } from '../config/home.js';
import { WritError } from '../shared/errors.js';
import { poll } from '../shared/poll.js';
import { oneLine } from '../shared/text.js';
import { readIfExists } from '../stores/private-file.js';
import { cpuTimeOf } from '../stores/process-identity.js';
import { askHealth } from './liveness.js';
import { neededBy, type Plan, signatureOf } from './plan.js';
import { isListening } from './ports.js';
import { logFile, type ProcessName, processNames, readNote, runningPid } from './processes.js';
import { temporalListens } from './temporal-server.js';

const STARTS_TOLERATED = 3;
const HEALTH_WITHIN_MS = 5000;
const REPORT_AFTER_MS = 15_000;

export interface StartLimits {
  /** How long the process that is waited for may use no CPU. */
  idleMs: number;
  totalMs: number;
}

const START_LIMITS: StartLimits = { idleMs: 120_000, totalMs: 20 * 60_000 };

/** The first process that does not serve yet. Undefined when the stack is ready. */
export async function firstNotReady(home: Home, plan: Plan): Promise<ProcessName | undefined> {
  const serves: Record<ProcessName, () => Promise<boolean>> = {
    keeper: async () => true,
    temporal: () => temporalListens(home, plan),
    relay: () => isListening(plan.ports.ui ?? 0),
    worker: () =>
      askHealth(plan, HEALTH_WITHIN_MS).then(
        (health) => health.plan === signatureOf(plan),
        () => false,
      ),
  };
  for (const name of neededBy(plan)) if (!runningPid(home, name) || !(await serves[name]())) return name;
  return undefined;
}

/** Waits as long as the stack gets on, since a slow machine may take minutes. */
export async function awaitReady(
  home: Home,
  plan: Plan,
  progress: (message: string) => void,
  { idleMs, totalMs } = START_LIMITS,
): Promise<void> {
  const began = performance.now();
  const noteOf = (name: ProcessName): string => JSON.stringify(readNote(home, name));
  // An earlier supervisor's count says nothing of this start.
  const earlier = new Set(processNames.map(noteOf));
  const keepsEnding = (name: ProcessName): boolean =>
    !earlier.has(noteOf(name)) && (readNote(home, name)?.starts ?? 0) > STARTS_TOLERATED;
  let last = { sign: '', at: began };
  await poll(async () => {
    const awaited = await firstNotReady(home, plan);
    if (!awaited) return true;
    const ending = neededBy(plan).find(keepsEnding);
    if (ending) throw notUp(home, ending, 'it ends each time that it is started');
    const now = performance.now();
    const pid = runningPid(home, awaited);
    const sign = `${awaited} ${pid} ${pid && cpuTimeOf(pid)}`;
    if (sign !== last.sign) last = { sign, at: now };
    if (now - last.at > idleMs)
      throw notUp(home, awaited, `it has ${pid ? 'done nothing' : 'not run'} for ${idleMs / 1000} s`);
    if (now - began > totalMs) throw notUp(home, awaited, `it is still not ready after ${totalMs / 1000} s`);
    if (now - began > REPORT_AFTER_MS) progress(`Starting Writ: waiting for the ${awaited} process`);
    return false;
  });
}

function notUp(home: Home, name: ProcessName, reason: string): WritError {
  const log = logFile(home, name);
  const lastLine = readIfExists(log)?.trim().split('\n').at(-1);
  const next = lastLine
    ? `Read ${log}, which ends:\n${oneLine(lastLine, 2000)}`
    : `It has logged nothing in ${log}. Run \`writ doctor\`, and check that the machine has free memory and disk.`;
  return new WritError('stack_failed', `The ${name} process does not come up: ${reason}. ${next}`);
}
