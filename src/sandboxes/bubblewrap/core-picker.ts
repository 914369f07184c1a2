import { randomInt } from 'node:crypto';

/** Chooses the cores that processes are pinned to, and spreads the running processes evenly over them. */
export class CorePicker {
  readonly #pinned = new Set<{ cores: number[]; hasEnded(): boolean }>();

  /** Returns the `count` cores that have the fewest processes. They count as used until `hasEnded` is true. */
  pick(available: number[], count: number, hasEnded: () => boolean): number[] {
    if (count >= available.length) return available;
    const load = new Map<number, number>();
    for (const process of this.#pinned) {
      if (process.hasEnded()) this.#pinned.delete(process);
      else for (const core of process.cores) load.set(core, (load.get(core) ?? 0) + 1);
    }
    // Break ties at random, since this worker cannot see what else runs on the host.
    const first = randomInt(available.length);
    const cores = [...available.slice(first), ...available.slice(0, first)]
      .sort((one, other) => (load.get(one) ?? 0) - (load.get(other) ?? 0))
      .slice(0, count);
    this.#pinned.add({ cores, hasEnded });
    return cores;
  }
}
