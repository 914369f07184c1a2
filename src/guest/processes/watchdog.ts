import { setTimeout as sleep } from 'node:timers/promises';
import { asOwnerOf } from '../system/privileges.js';
import { statusOf, sumBytes } from '../system/proc.js';
import type { ProcessContext, RunningProcess } from './running-process.js';

const CHECK_EVERY_MS = 100;
const BACKGROUND_CHECK_EVERY_MS = 1000;

const sum = (pids: number[], of: (pid: number) => number): number =>
  pids.reduce((total, pid) => total + of(pid), 0);

/** Enforces the limits that the container does not, and samples memory use, for as long as any process runs. */
export class Watchdog {
  #isWatching = false;
  #sleeping?: AbortController;

  constructor(
    private readonly running: () => RunningProcess[],
    private readonly context: ProcessContext,
  ) {}

  /** Call this when a process has started. */
  wake(): void {
    this.#sleeping?.abort();
    if (!this.#isWatching) void this.#watch();
  }

  async #watch(): Promise<void> {
    this.#isWatching = true;
    let isCheckingDisk = false;
    while (this.running().length > 0) {
      const isQuiet = this.running().every(({ isBackground }) => isBackground);
      this.#sleeping = isQuiet ? new AbortController() : undefined;
      const pauseMs = isQuiet ? BACKGROUND_CHECK_EVERY_MS : CHECK_EVERY_MS;
      await sleep(pauseMs, undefined, { signal: this.#sleeping?.signal }).catch(() => {});
      this.#checkTrees();
      if (isCheckingDisk) continue;
      isCheckingDisk = true;
      const running = this.running();
      void this.context.disk.check('running').then((reason) => {
        isCheckingDisk = false;
        if (reason) for (const one of running) one.kill(reason);
      });
    }
    this.#isWatching = false;
  }

  #checkTrees(): void {
    const byOwner = this.context.trees.list();
    for (const one of this.running()) {
      if (!one.tree) continue;
      const { memoryBytes, pids: maxTasks } = one.request.limits;
      // A process that has left its tree counts against every tree, so that leaving gains nothing.
      const pids = [...(byOwner.get(one.tree) ?? []), ...(byOwner.get('stray') ?? [])];
      const bytes = sum(pids, (pid) => sumBytes(pid, 'status', ['RssAnon', 'RssShmem', 'VmSwap']));
      if (bytes > (one.peakMemoryBytes ?? 0)) one.peakMemoryBytes = bytes;
      if (memoryBytes && bytes > memoryBytes && this.#proportionalBytes(pids) > memoryBytes)
        one.kill('out_of_memory');
      if (maxTasks && sum(pids, (pid) => statusOf(pid).threads) > maxTasks) one.kill('process_limit');
    }
  }

  /** Counts pages that are shared after a fork once. This is slow, so it only confirms the first sum. */
  #proportionalBytes(pids: number[]): number {
    try {
      return sum(pids, (pid) =>
        asOwnerOf(this.context.settings.uid, pid, () => sumBytes(pid, 'smaps_rollup', ['Pss', 'SwapPss'])),
      );
    } catch {
      // A process hides its memory map, so the first sum stands.
      return Number.POSITIVE_INFINITY;
    }
  }
}
