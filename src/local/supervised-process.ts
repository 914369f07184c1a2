import type { Logger } from 'pino';
import type { Home } from '../config/home.js';
import { signalProcess } from '../stores/process-identity.js';
import { type ProcessName, readPidFile, runningPid, stopProcess, writePidFile } from './processes.js';

const HEALTHY_AFTER_MS = 10_000;
const MAX_BACKOFF_MS = 5000;

/** A process of the stack. It is restarted, with backoff, when it exits or its settings change. */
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

  /**
   * Starts the process, or restarts it if `signature` (a hash of its settings) has changed. `start` returns
   * the pid, or undefined on failure.
   */
  async ensure(signature: string, start: () => Promise<number | undefined>): Promise<void> {
    const { home, name } = this;
    const isAsPlanned = readPidFile(home, name)?.signature === signature;
    const before = this.pid;
    this.pid = runningPid(home, name);
    if (this.pid && isAsPlanned) return;
    if (before && !this.pid) this.log.warn({ process: name, ended: before }, `The ${name} process ended`);
    await stopProcess(home, name);
    const ageMs = performance.now() - this.#startedAt;
    const exitedEarly = ageMs < HEALTHY_AFTER_MS;
    if (exitedEarly && ageMs < Math.min(250 * 2 ** this.#quickFailures, MAX_BACKOFF_MS)) return;
    this.#quickFailures = exitedEarly ? this.#quickFailures + 1 : 0;
    this.#startedAt = performance.now();
    this.pid = await start();
    try {
      writePidFile(home, name, { pid: this.pid ?? 0, signature, starts: ++this.#starts });
    } catch (error) {
      // The disk is probably full. Kill the process, since nothing could find or stop it without a pid file.
      this.kill();
      throw error;
    }
  }

  kill(): void {
    if (this.pid) signalProcess(this.pid, 'SIGKILL');
  }
}
