import { randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, renameSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { logFailure } from '../../shared/background-failure.js';
import { freeBytesAt, HOST_FLOOR_BYTES } from '../host-disk.js';
import { DiskImage } from './disk-image.js';
import { Holder } from './holder.js';
import type { Host } from './host.js';

/** A holder's mounts do not follow a host file that is replaced, such as the linker's cache, so an unused holder expires. */
const KEPT_FOR_MS = 60_000;

/**
 * Keeps one empty sandbox started, so that the next operation does not wait for its mounts. Nothing has ever
 * run in that sandbox, and it ends with the worker unless it has been taken.
 */
export class WarmSandbox {
  /** What each live sandbox asked `take` for, keyed by its folder. */
  readonly #asked = new Map<string, { host: Host; diskMb?: number }>();
  #ready?: { folder: string; diskMb?: number; expiry: NodeJS.Timeout };
  #isBusy = false;

  constructor(private readonly parent: string) {}

  /** Moves the warm sandbox to `destination`, which must hold no files yet. Returns false if none fits. */
  take(host: Host, diskMb: number | undefined, destination: string): boolean {
    this.#asked.set(destination, { host, diskMb });
    if (!this.#ready || this.#ready.diskMb !== diskMb) return false;
    const { folder, expiry } = this.#ready;
    clearTimeout(expiry);
    this.#ready = undefined;
    if (!new Holder(folder).pid() || new DiskImage(folder).hasLostWrites()) return false;
    rmSync(destination, { recursive: true });
    renameSync(folder, destination);
    new Holder(destination).outliveWorker();
    return true;
  }

  /**
   * Starts a warm sandbox like the one that was in the folder `removed`, unless there is one. A failure is only
   * logged, since the next operation can start its own.
   */
  async refillAfter(removed: string): Promise<void> {
    const asked = this.#asked.get(removed);
    this.#asked.delete(removed);
    if (!asked || this.#ready) return;
    await this.#unlessBusy(async () => {
      await this.#removeAll();
      if (freeBytesAt(this.parent) < HOST_FLOOR_BYTES) return;
      const { host, diskMb } = asked;
      const folder = join(this.parent, randomUUID());
      mkdirSync(join(folder, 'processes'), { recursive: true, mode: 0o700 });
      await new Holder(folder).start(host, { diskMb, isWarm: true });
      this.#ready = { folder, diskMb, expiry: setTimeout(() => this.#expire(), KEPT_FOR_MS).unref() };
    });
  }

  #expire(): Promise<void> {
    this.#ready = undefined;
    return this.#unlessBusy(() => this.#removeAll());
  }

  async #unlessBusy(work: () => Promise<void>): Promise<void> {
    if (this.#isBusy) return;
    this.#isBusy = true;
    await work().catch(logFailure('Keeping a warm sandbox'));
    this.#isBusy = false;
  }

  /** Also removes the folder that an earlier worker left. */
  async #removeAll(): Promise<void> {
    mkdirSync(this.parent, { recursive: true, mode: 0o700 });
    for (const name of readdirSync(this.parent)) await new Holder(join(this.parent, name)).remove();
  }
}
