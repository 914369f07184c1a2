import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { linkTrustStores, TRUST_FILES } from '../network/trust-stores.js';
import type { AgentSettings, StartRequest } from '../protocol/messages.js';
import type { AgentStream } from '../protocol/stream.js';
import { DiskWatchdog } from './disk.js';
import { receiveInputs } from './input-files.js';
import { type ProcessContext, RunningProcess } from './running-process.js';
import type { Trees } from './trees.js';
import { VmDisk } from './vm-disk.js';
import { Watchdog } from './watchdog.js';

/** The processes of workloads, by name. The table lasts from one worker to the next. */
export class ProcessTable {
  readonly #byName = new Map<string, RunningProcess>();
  /** The starts whose input files are still arriving, by name. */
  readonly #starting = new Map<string, Promise<void>>();
  readonly #context: ProcessContext;
  readonly #watchdog: Watchdog;

  constructor(settings: AgentSettings, trees: Trees) {
    const isAlone = (): boolean => this.#running().length <= 1;
    const isAnyProgramRunning = (): boolean => this.#running().some(({ request }) => !request.isUtility);
    const disk = settings.isVm ? new VmDisk(String(settings.folders[0])) : new DiskWatchdog(settings);
    this.#context = { settings, trees, disk, isAlone, isAnyProgramRunning };
    this.#watchdog = new Watchdog(() => this.#running(), this.#context);
  }

  /** Starts a process, unless its name is taken. */
  start(request: StartRequest, stream: AgentStream): Promise<void> {
    const starting = this.#start(request, stream).finally(() => this.#starting.delete(request.name));
    this.#starting.set(request.name, starting);
    return starting;
  }

  /** Like `get`, for a request that the worker may send right behind the process's start. */
  async getOnceStarted(name: string): Promise<RunningProcess> {
    await this.#starting.get(name);
    return this.get(name);
  }

  async #start(request: StartRequest, stream: AgentStream): Promise<void> {
    const script = await receiveInputs(stream, request, this.#context.settings.inputs);
    if (request.files.some(({ path }) => path === TRUST_FILES.pem))
      linkTrustStores(this.#context.settings.inputs);
    // Once the stream is abandoned, a worker may have been told that this process does not exist.
    if (stream.isAbandoned || this.#byName.has(request.name)) return;
    this.#byName.set(request.name, new RunningProcess(request, script, this.#context));
    this.#watchdog.wake();
  }

  has(name: string): boolean {
    return this.#byName.has(name);
  }

  get(name: string): RunningProcess {
    const found = this.#byName.get(name);
    if (found) return found;
    throw Object.assign(new Error(`There is no process ${name}`), { code: 'ESRCH' });
  }

  /** Lists the pids in the trees of the processes whose names have this prefix. */
  pidsOf(namePrefix: string): number[] {
    const byTree = this.#context.trees.list();
    return this.#running().flatMap(
      ({ request, tree }) => (request.name.startsWith(namePrefix) && tree && byTree.get(tree)) || [],
    );
  }

  forget(name: string): void {
    const found = this.#byName.get(name);
    if (!found?.hasEnded) return;
    this.#byName.delete(name);
    found.output.stdout.discard();
    found.output.stderr.discard();
    rmSync(join(this.#context.settings.inputs, found.request.folder), { recursive: true, force: true });
  }

  #running(): RunningProcess[] {
    return [...this.#byName.values()].filter(({ hasEnded }) => !hasEnded);
  }
}
