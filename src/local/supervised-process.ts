import type { Logger } from 'pino';
import type { Home } from '../config/home.js';
import { signalProcess } from '../stores/process-identity.js';
import { type ProcessName, readNote, runningPid, stopProcess, writeNote } from './processes.js';

const HEALTHY_AFTER_MS = 10_000;
const LONGEST_PAUSE_MS = 5000;

/** One of the stack's processes, which is started again when it ends or its plan changes. */
export class SupervisedProcess {
  pid?: number;
  #startedAt = Number.NEGATIVE_INFINITY;
  #starts = 0;
  #quickFailures = 0;

  constructor(
    private readonly home: Home,
    readonly name: ProcessName,
    private readonly log: Logger,
  ) {}

  /** `start` gives the new process's pid, or undefined if its program could not be run. */
  async ensure(signature: string, start: () => Promise<number | undefined>): Promise<void> {
    const { home, name } = this;
    const isAsPlanned = readNote(home, name)?.signature === signature;
    const before = this.pid;
    this.pid = runningPid(home, name);
    if (this.pid && isAsPlanned) return;
    if (before && !this.pid) this.log.warn({ process: name, ended: before }, `The ${name} process ended`);
    await stopProcess(home, name);
    const ageMs = performance.now() - this.#startedAt;
    const diedYoung = ageMs < HEALTHY_AFTER_MS;
    if (diedYoung && ageMs < Math.min(250 * 2 ** this.#quickFailures, LONGEST_PAUSE_MS)) return;
    this.#quickFailures = diedYoung ? this.#quickFailures + 1 : 0;
    this.#startedAt = performance.now();
    this.pid = await start();
    try {
      writeNote(home, name, { pid: this.pid ?? 0, signature, starts: ++this.#starts });
    } catch (error) {
      // On a full disk. Nothing could find or stop a process whose pid is not on record.
      this.kill();
      throw error;
    }
  }

  kill(): void {
    if (this.pid) signalProcess(this.pid, 'SIGKILL');
  }
}
