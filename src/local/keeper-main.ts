// The process supervisor: keeps the local stack's processes running with the settings that `writ up` last
// applied, and rotates their logs.
// usage: node keeper-main.js HOME

import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { locateHome } from '../config/home.js';
import { poll } from '../shared/poll.js';
import { openLog } from '../workers/log.js';
import { Liveness } from './liveness.js';
import { tryLock } from './lock.js';
import { rotateLog } from './log-files.js';
import { sharesNetwork, withNetworkNamespace } from './network-namespace.js';
import { processesNeededBy, readPlan, type StackPlan, signatureOf } from './plan.js';
import { launch, logFile, processNames, stopProcess, writePidFile } from './processes.js';
import { SupervisedProcess } from './supervised-process.js';
import { temporalCommand } from './temporal-server.js';

const POLL_INTERVAL_MS = 100;
const MAINTENANCE_INTERVAL_MS = 2000;

const log = openLog();
const home = locateHome(process.argv[2]);
const temporal = new SupervisedProcess(home, 'temporal', log);
const relay = new SupervisedProcess(home, 'relay', log);
const worker = new SupervisedProcess(home, 'worker', log);

async function startNode(name: 'relay' | 'worker'): Promise<number | undefined> {
  const main = fileURLToPath(new URL(`./${name}-main.js`, import.meta.url));
  return launch(home, name, [process.execPath, main, home.root]);
}

async function startTemporal(plan: StackPlan): Promise<number | undefined> {
  const command = temporalCommand(home, plan);
  if (plan.temporalExposure) return launch(home, 'temporal', command);
  return withNetworkNamespace(async (enter) => {
    const pid = launch(home, 'temporal', [...enter, ...command]);
    // Wait for the server to enter the namespace, which otherwise disappears with the process that created
    // it.
    if (pid) await poll(async () => !(await sharesNetwork(pid)));
    return pid;
  });
}

async function applyPlan(plan: StackPlan): Promise<void> {
  const needed = processesNeededBy(plan);
  const { ports, temporalExposure, build } = plan;
  if (!needed.includes('relay')) await stopProcess(home, 'relay');
  if (!needed.includes('temporal')) await stopProcess(home, 'temporal');
  else
    await temporal.ensure(signatureOf([temporalCommand(home, plan), !temporalExposure]), () =>
      startTemporal(plan),
    );
  if (needed.includes('relay'))
    await relay.ensure(
      signatureOf([ports.temporal, ports.ui, ports.uiServer, !temporalExposure, build]),
      () => startNode('relay'),
    );
  await worker.ensure(signatureOf(plan), () => startNode('worker'));
}

/**
 * Repeats `work` until the home is deleted. A failure, such as a full disk, is logged and followed by a
 * pause.
 */
async function repeat(
  what: string,
  pauseMs: number,
  work: (plan: StackPlan) => Promise<void>,
): Promise<void> {
  for (let plan = readPlan(home); plan; plan = readPlan(home)) {
    await work(plan).catch((error) => {
      log.warn({ err: error }, `${what} failed`);
      return sleep(MAINTENANCE_INTERVAL_MS);
    });
    await sleep(pauseMs);
  }
}

const liveness = new Liveness();

async function killWorkerIfHung(plan: StackPlan): Promise<void> {
  const { pid } = worker;
  const reason = pid && (await liveness.reasonToRestart(pid, plan));
  if (!reason || worker.pid !== pid) return;
  log.error({ process: 'worker', hung: pid }, `Restarting the worker, since ${reason}`);
  worker.kill();
}

async function rotateLogs(): Promise<void> {
  await Promise.all(processNames.map((name) => rotateLog(logFile(home, name))));
}

if (tryLock(home, 'keeper')) {
  // Child processes inherit the umask, so every file that the stack writes is private.
  process.umask(0o077);
  writePidFile(home, 'keeper', { pid: process.pid });
  void repeat('Probing the worker', MAINTENANCE_INTERVAL_MS, killWorkerIfHung);
  void repeat('Rotating the logs', MAINTENANCE_INTERVAL_MS, rotateLogs);
  await repeat('Starting a process', POLL_INTERVAL_MS, applyPlan);
  // The loop ends when the home is deleted. Kill the processes now: without their pid files, `writ down`
  // could not stop them later.
  for (const supervised of [worker, relay, temporal]) supervised.kill();
}
