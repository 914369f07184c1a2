import { existsSync, statSync } from 'node:fs';
import { createRequire } from 'node:module';
import { loadConfig } from '../config/config.js';
import { ensureHome, type Home } from '../config/home.js';
import { messageOf, WritError } from '../shared/errors.js';
import { poll } from '../shared/poll.js';
import { choosePorts } from './choose-ports.js';
import { tryLock } from './lock.js';
import { networkNamespaceObstacle } from './network-namespace.js';
import { readPlan, type StackPlan, writePlan } from './plan.js';
import { launch, processNames, runningPid, stopProcess } from './processes.js';
import { awaitReady, firstNotReady, type StartLimits } from './readiness.js';
import { type StackStatus, stackStatus } from './status.js';
import { delegatedScope } from './systemd.js';
import { ensureTemporal } from './temporal-program.js';

const KEEPER_MAIN = createRequire(import.meta.url).resolve('#keeper');

/** Starts the stack's missing processes and applies writ.yaml. Safe to call from two processes at once. */
export async function startStack(
  home: Home,
  progress: (message: string) => void,
  limits?: StartLimits,
): Promise<StackStatus> {
  const config = loadConfig(home);
  // Load the policy files now. Otherwise a mistake in one would only show as a worker that fails to start.
  if (config.policy.files.length > 0) (await import('../workers/load-policy.js')).loadPolicy(config);
  ensureHome(home);
  return withStackLock(home, async () => {
    const temporalProgram = config.temporal.address ? undefined : await ensureTemporal(progress);
    progress('Starting Writ');
    const build = `${KEEPER_MAIN}@${statSync(KEEPER_MAIN).mtimeMs}`;
    const temporalExposure = temporalProgram && (await networkNamespaceObstacle());
    const ports = await choosePorts(home, config, Boolean(temporalExposure));
    const plan: StackPlan = { config, ports, temporalProgram, temporalExposure, build };
    assertWritable(home, plan);
    // Replace the supervisor to reset its failure counts. The new one adopts the processes that are running.
    if (await firstNotReady(home, plan)) await stopProcess(home, 'keeper');
    writePlan(home, plan);
    if (!runningPid(home, 'keeper')) {
      launch(home, 'keeper', [...delegatedScope(home), process.execPath, KEEPER_MAIN, home.root]);
    }
    await awaitReady(home, plan, progress, limits).catch(async (error) => {
      for (const name of processNames) await stopProcess(home, name);
      throw error;
    });
    return stackStatus(home) as StackStatus;
  });
}

/**
 * Throws if the home cannot be written. Call it before stopping anything: on a full disk a new supervisor
 * could not start, whereas the running one can restart the stack once there is space.
 */
function assertWritable(home: Home, plan: StackPlan): void {
  const current = readPlan(home) ?? plan;
  try {
    writePlan(home, current);
  } catch (cause) {
    throw new WritError(
      'stack_failed',
      `${home.root} cannot be written (${messageOf(cause)}). Free some disk space, and run \`writ up\` again.`,
    );
  }
}

/**
 * Stops the stack, and returns whether it was running. Actions keep running in their sandboxes, and the next
 * start picks them up.
 */
export async function stopStack(home: Home): Promise<boolean> {
  if (!existsSync(home.run)) return false;
  return withStackLock(home, async () => {
    let wasRunning = false;
    for (const name of processNames) wasRunning = (await stopProcess(home, name)) || wasRunning;
    return wasRunning;
  });
}

/** Runs `work` while no other process is starting, stopping or restoring this home's stack. */
export async function withStackLock<T>(home: Home, work: () => Promise<T>): Promise<T> {
  const release = await poll(() => tryLock(home, 'stack'));
  try {
    return await work();
  } finally {
    release();
  }
}
