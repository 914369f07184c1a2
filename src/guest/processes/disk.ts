import { closeSync, lstatSync, openSync, readdirSync, type Stats, statfsSync } from 'node:fs';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { AgentSettings, AgentStopReason } from '../protocol/messages.js';
import { isRoot } from '../system/privileges.js';
import { holdOpen, unlessChanged } from './opened-modes.js';

const MiB = 1024 * 1024;
const MEASURE_EVERY_MS = 2000;
/** Measuring takes at most this share of the time, unless the limit may be near. */
const MEASURING_SHARE = 0.02;
/** A measurement this quick is repeated at the end of every process. */
const QUICK_MS = 5;
const ENTRIES_IN_ONE_TURN = 500;
/** Below a longer path, the walk goes on from a descriptor, since Linux refuses paths over 4,096 bytes. */
const LONG_PATH_BYTES = 3000;
const OWNER_CAN_LIST = 0o500;
const SLASH = Buffer.from('/');

/** Adds up the space that the folders take, like `du`. */
async function measure(folders: string[]): Promise<number> {
  const linked = new Set<string>();
  let bytes = 0;
  let entries = 0;

  async function visitFolder(path: Buffer, stats: Stats): Promise<void> {
    // Without root, a folder is opened for the walk, so that a workload cannot hide files in it.
    const hold = isRoot ? undefined : holdOpen(path, stats, OWNER_CAN_LIST);
    const fd = path.length > LONG_PATH_BYTES ? unlessChanged(() => openSync(`${path}/`, 'r')) : undefined;
    const base = fd === undefined ? path : Buffer.from(`/proc/self/fd/${fd}`);
    for (const name of unlessChanged(() => readdirSync(base, 'buffer')) ?? []) {
      if (++entries % ENTRIES_IN_ONE_TURN === 0) await nextTurn();
      const child = Buffer.concat([base, SLASH, name]);
      const found = unlessChanged(() => lstatSync(child));
      if (!found || linked.has(`${found.dev} ${found.ino}`)) continue;
      bytes += found.blocks * 512;
      if (found.isDirectory()) await visitFolder(child, found);
      else if (found.nlink > 1) linked.add(`${found.dev} ${found.ino}`);
    }
    if (fd !== undefined) closeSync(fd);
    hold?.release();
  }

  for (const folder of folders) await visitFolder(Buffer.from(folder), lstatSync(folder));
  return bytes;
}

/** Enforces the sandbox's disk limit. */
export interface DiskLimit {
  /** As of the last check. */
  readonly usedBytes?: number;
  /** Returns the reason to stop the sandbox's processes, if there is one. */
  check(when: 'running' | 'ended'): Promise<AgentStopReason | undefined>;
}

/** Measures a container's folders. A walk is slow on a large tree, so the filesystem's free space says when one is due. */
export class DiskWatchdog implements DiskLimit {
  usedBytes?: number;
  #last = { at: Number.NEGATIVE_INFINITY, tookMs: 0, freeBytes: 0 };
  #measuring: Promise<unknown> = Promise.resolve();
  /** On a nearly full filesystem, the sandbox is stopped when it grows past this. */
  #allowedBytes = Number.POSITIVE_INFINITY;

  constructor(private readonly settings: AgentSettings) {}

  check(when: 'running' | 'ended'): Promise<AgentStopReason | undefined> {
    const checked = this.#measuring.then(() => this.#check(when));
    this.#measuring = checked.catch(() => {});
    return checked;
  }

  async #check(when: 'running' | 'ended'): Promise<AgentStopReason | undefined> {
    const { folders, diskBytes, floorBytes, inputs } = this.settings;
    const { bavail, bsize } = statfsSync(folders[0] ?? inputs);
    const freeBytes = bavail * bsize;
    const takenBytes = Math.max(0, this.#last.freeBytes - freeBytes);
    const began = performance.now();
    const isDue =
      (this.usedBytes ?? 0) + takenBytes >= diskBytes ||
      (freeBytes < 8 * floorBytes && takenBytes >= MiB) ||
      this.#last.tookMs < QUICK_MS ||
      (when === 'running' &&
        began - this.#last.at >= Math.max(MEASURE_EVERY_MS, this.#last.tookMs / MEASURING_SHARE));
    if (!isDue) return undefined;
    const usedBytes = await measure(folders);
    this.usedBytes = usedBytes;
    this.#last = { at: performance.now(), tookMs: performance.now() - began, freeBytes };
    if (usedBytes >= diskBytes) return 'disk_full';
    const hasGrown = usedBytes >= this.#allowedBytes;
    if (hasGrown || usedBytes + MiB < this.#allowedBytes) this.#allowedBytes = usedBytes + MiB;
    return hasGrown && freeBytes < floorBytes && when === 'running' ? 'host_disk_full' : undefined;
  }
}
