import { existsSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { WritError } from '../../shared/errors.js';
import { poll } from '../../shared/poll.js';
import { readIfExists } from '../../stores/private-file.js';
import { type Config, loadConfig } from '../config.js';
import { ensureHome, type Home } from '../home.js';
import { tryLock } from './lock.js';
import { gatewayUrlOf, type Plan, readPlan, signatureOf, writePlan } from './plan.js';
import { freePort, isFree, isListening } from './ports.js';
import {
  launch,
  logFile,
  type ProcessName,
  processNames,
  readNote,
  runningPid,
  stopProcess,
} from './processes.js';
import { type StackStatus, stackStatus } from './status.js';
import { delegatedScope } from './systemd.js';
import { ensureTemporal } from './temporal-program.js';

const READY_WITHIN_MS = 90_000;
const FAILURES_TOLERATED = 3;
const KEEPER_MAIN = createRequire(import.meta.url).resolve('#keeper');

/** Starts what is missing and applies writ.yaml. Safe to call from two processes at once. */
export async function startStack(home: Home, progress: (message: string) => void): Promise<StackStatus> {
  const config = loadConfig(home);
  // A mistake in them would otherwise show only as a worker that does not come up.
  if (config.policy.files.length > 0) (await import('../policy-trial.js')).loadPolicy(config);
  ensureHome(home);
  return exclusively(home, async () => {
    const temporalProgram = config.temporal.address ? undefined : await ensureTemporal(progress);
    progress('Starting Writ');
    const build = `${KEEPER_MAIN}@${statSync(KEEPER_MAIN).mtimeMs}`;
    const plan = { config, ports: await choosePorts(home, config), temporalProgram, build };
    // A new keeper starts with no failures on its count, and takes over whatever runs.
    if (!(await isReady(home, plan))) await stopProcess(home, 'keeper');
    writePlan(home, plan);
    if (!runningPid(home, 'keeper')) {
      launch(home, 'keeper', [...delegatedScope(home), process.execPath, KEEPER_MAIN, home.root]);
    }
    return awaitReady(home, plan);
  });
}

/** Running actions go on within their limits, and are picked up by the next start. */
export async function stopStack(home: Home): Promise<boolean> {
  if (!existsSync(home.run)) return false;
  return exclusively(home, async () => {
    let wasRunning = false;
    for (const name of processNames) wasRunning = (await stopProcess(home, name)) || wasRunning;
    return wasRunning;
  });
}

export async function exclusively<T>(home: Home, work: () => Promise<T>): Promise<T> {
  const release = await poll(() => tryLock(home, 'stack'));
  try {
    return await work();
  } finally {
    release();
  }
}

/** Ports that are not set stay the same from start to start, while they are free. */
async function choosePorts(home: Home, config: Config): Promise<Plan['ports']> {
  const before = readPlan(home)?.ports;
  const taken: number[] = [];
  const choose = async (
    name: keyof Plan['ports'],
    user: ProcessName,
    field: string,
    set?: number,
  ): Promise<number> => {
    const wanted = set ?? before?.[name];
    const isOurs = wanted === before?.[name] && runningPid(home, user);
    const usable = wanted && !taken.includes(wanted) && (isOurs || (await isFree(wanted)));
    if (set && !usable) {
      throw new WritError(
        'invalid_config',
        `${field}: port ${set} is in use or not allowed. Choose another in ${home.config}.`,
      );
    }
    const port = usable ? wanted : await freePort(taken);
    taken.push(port);
    return port;
  };
  const gateway = await choose('gateway', 'worker', 'gateway.port', config.gateway.port);
  if (config.temporal.address) return { gateway };
  return {
    gateway,
    temporal: await choose('temporal', 'temporal', 'temporal.port', config.temporal.port),
    ui: await choose('ui', 'temporal', 'temporal.uiPort', config.temporal.uiPort),
  };
}

const neededBy = ({ temporalProgram }: Plan): ProcessName[] =>
  processNames.filter((name) => name !== 'temporal' || temporalProgram);

async function isReady(home: Home, plan: Plan): Promise<boolean> {
  if (!neededBy(plan).every((name) => runningPid(home, name))) return false;
  const health = await fetch(`${gatewayUrlOf(plan.config.gateway.listen, plan.ports.gateway)}/healthz`, {
    signal: AbortSignal.timeout(5000),
  })
    .then((response) => response.json() as Promise<{ plan?: string }>)
    .catch(() => undefined);
  return (
    health?.plan === signatureOf(plan) && (!plan.ports.temporal || (await isListening(plan.ports.temporal)))
  );
}

async function awaitReady(home: Home, plan: Plan): Promise<StackStatus> {
  const deadline = Date.now() + READY_WITHIN_MS;
  const stale = new Set(processNames.map((name) => readNote(home, name)?.pid));
  const keepsDying = (name: ProcessName): boolean => {
    const { pid, failures = 0 } = readNote(home, name) ?? {};
    return !stale.has(pid) && failures >= FAILURES_TOLERATED;
  };
  return poll(async () => {
    if (await isReady(home, plan)) return stackStatus(home);
    const dying = processNames.findLast(keepsDying);
    if (!dying && Date.now() < deadline) return undefined;
    const culprit = dying ?? neededBy(plan).find((name) => !runningPid(home, name)) ?? 'worker';
    for (const name of processNames) await stopProcess(home, name);
    const log = logFile(home, culprit);
    const lastLine = readIfExists(log)?.trim().split('\n').at(-1) ?? '';
    throw new WritError(
      'stack_failed',
      `The ${culprit} process does not come up. Read ${log}, which ends:\n${lastLine}`,
    );
  });
}
