// Keeps the embedded stack's two processes running, and as the plan says.
// usage: node keeper-main.js HOME

import { setTimeout as sleep } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { signalProcess } from '../../stores/process-identity.js';
import { locateHome } from '../home.js';
import { tryLock } from './lock.js';
import { LOOPBACK, type Plan, readPlan, signatureOf } from './plan.js';
import { launch, readNote, runningPid, stopProcess, writeNote } from './processes.js';

const LOOK_EVERY_MS = 100;
const HEALTHY_AFTER_MS = 10_000;
const LONGEST_PAUSE_MS = 5000;

const home = locateHome(process.argv[2]);

const SQLITE_PRAGMAS = [
  'journal_mode=WAL',
  'synchronous=FULL',
  // What a purge deletes must not stay readable in the file.
  'secure_delete=ON',
];

const DYNAMIC_CONFIG = [
  // What a purge deletes must go soon.
  'history.transferProcessorEnsureCloseBeforeDelete=false',
  'history.visibilityProcessorEnsureCloseBeforeDelete=false',
  // Untuned, the server adds about 100 ms to every activity.
  'history.transferProcessorMaxPollRPS=2000',
  'system.enableActivityEagerExecution=true',
];

function temporalCommand({ temporalProgram = '', ports }: Plan): string[] {
  return [
    [temporalProgram, 'server', 'start-dev', '--ip', LOOPBACK, '--ui-ip', LOOPBACK, '--log-level', 'warn'],
    ['--port', String(ports.temporal), '--ui-port', String(ports.ui)],
    ['--db-filename', home.temporalDatabase],
    SQLITE_PRAGMAS.flatMap((pragma) => ['--sqlite-pragma', pragma]),
    DYNAMIC_CONFIG.flatMap((setting) => ['--dynamic-config-value', setting]),
  ].flat();
}

class Service {
  pid?: number;
  #startedAt = 0;
  #failures = 0;

  constructor(private readonly name: 'temporal' | 'worker') {}

  async ensure(command: string[], signature: string): Promise<void> {
    const isAsPlanned = readNote(home, this.name)?.signature === signature;
    this.pid = runningPid(home, this.name);
    if (this.pid && isAsPlanned) return;
    await stopProcess(home, this.name);
    const ageMs = Date.now() - this.#startedAt;
    const diedYoung = isAsPlanned && ageMs < HEALTHY_AFTER_MS;
    if (diedYoung && ageMs < Math.min(250 * 2 ** this.#failures, LONGEST_PAUSE_MS)) return;
    this.#failures = diedYoung ? this.#failures + 1 : 0;
    this.#startedAt = Date.now();
    this.pid = launch(home, this.name, command);
    writeNote(home, this.name, { pid: this.pid ?? 0, signature, failures: this.#failures });
  }
}

if (tryLock(home, 'keeper')) {
  // Inherited by all that the stack writes.
  process.umask(0o077);
  writeNote(home, 'keeper', { pid: process.pid });
  const temporal = new Service('temporal');
  const worker = new Service('worker');
  const workerMain = fileURLToPath(new URL('./worker-main.js', import.meta.url));
  for (let plan = readPlan(home); plan; plan = readPlan(home)) {
    if (plan.temporalProgram)
      await temporal.ensure(temporalCommand(plan), signatureOf(temporalCommand(plan)));
    else await stopProcess(home, 'temporal');
    await worker.ensure([process.execPath, workerMain, home.root], signatureOf(plan));
    await sleep(LOOK_EVERY_MS);
  }
  // The home was deleted, so nobody could stop them later.
  for (const { pid } of [worker, temporal]) if (pid) signalProcess(pid, 'SIGKILL');
}
