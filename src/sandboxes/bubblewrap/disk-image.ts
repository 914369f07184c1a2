import { lstatSync, readFileSync, readlinkSync, statfsSync, statSync, symlinkSync } from 'node:fs';
import { rm, statfs, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { freeBytesAt } from '../host-disk.js';
import { launchDetached } from '../supervised/spawner.js';
import { Holder } from './holder.js';
import { POD_ROOT } from './root-view.js';
import { UTILITIES } from './toolchains.js';

/** A write that the host refused leaves less than this free. */
const PROBE_BYTES = MiB;
const SECTOR_BYTES = 512;
const LOOK_FOR_ROOM_EVERY_MS = 500;
/** The kernel stamps files by a clock that lags by up to a tick. */
const CLOCK_TICK_MS = 10;

/** Keeps track of when the host's disk last had room. What an image wrote before then has arrived. */
export class RoomWatch {
  lastSeenAt = Date.now();

  constructor(folder: string) {
    const look = async (): Promise<void> => {
      const now = Date.now();
      const { bavail, bsize } = await statfs(folder);
      if (bavail * bsize >= PROBE_BYTES) this.lastSeenAt = now;
    };
    // A look that fails has seen no room.
    setInterval(() => look().catch(() => {}), LOOK_FOR_ROOM_EVERY_MS).unref();
  }
}

/**
 * A sandbox's own filesystem. Its image is a sparse file, so that an idle sandbox takes only what it holds.
 * A write therefore succeeds in memory, and can fail seconds later if the host's disk is full by then.
 */
export class DiskImage {
  constructor(private readonly folder: string) {}

  /** Whether any write has failed to reach the host. Once true, it stays true. */
  hasLostWrites(): boolean {
    if (lstatSync(this.#lostMarker, { throwIfNoEntry: false })) return true;
    if (!this.#readKernel(complaintsAbout)) return false;
    this.#markLost();
    return true;
  }

  /** False before Linux 5.9 and without /sys. No new image is made there, but an older one still works. */
  countsLostWrites(): boolean {
    return this.#readKernel(complaintsAbout) !== undefined;
  }

  /** A running total of what the loop device has written. */
  writtenBytes(): number | undefined {
    return this.#readKernel(bytesWrittenTo);
  }

  /** Changes whenever files take more or less space. */
  usage(): string | undefined {
    const mount = this.#mount();
    if (!mount) return undefined;
    const { bfree, ffree } = statfsSync(mount);
    return `${bfree} ${ffree}`;
  }

  /** Hands pending writes to the host. `hasLostWrites` then tells whether they arrived. */
  async flush(room: RoomWatch, writtenAtLastFlush = 0): Promise<void> {
    const mount = this.#mount();
    if (!mount) return;
    await launchDetached({
      argv: ['sync', '-f', mount],
      cwd: '/',
      env: { PATH: UTILITIES },
      descriptors: ['pipe', 'pipe'],
    });
    // The loop driver takes a write that was stored only in part for a success. That can have happened
    // only if the image was written since the host last had room, and as much again would not fit.
    if (statSync(join(this.folder, 'disk.img')).mtimeMs + CLOCK_TICK_MS < room.lastSeenAt) return;
    const written = (this.writtenBytes() ?? Number.POSITIVE_INFINITY) - writtenAtLastFlush;
    // After a new mount, the total may be another device's.
    if (await this.#hostLacks(written < 0 ? PROBE_BYTES : Math.min(written, PROBE_BYTES))) this.#markLost();
  }

  async #hostLacks(bytes: number): Promise<boolean> {
    if (freeBytesAt(this.folder) >= PROBE_BYTES) return false;
    // Root can still write into the blocks that a filesystem reserves for it.
    const probe = join(this.folder, 'probe');
    try {
      await writeFile(probe, Buffer.alloc(bytes));
      return false;
    } catch (error) {
      if (hasErrno(error, 'ENOSPC')) return true;
      throw error;
    } finally {
      await rm(probe, { force: true });
    }
  }

  /** The kernel's counts end with the mount, so the loss is kept as a symlink, which needs no free block. */
  #markLost(): void {
    try {
      symlinkSync('lost', this.#lostMarker);
    } catch (error) {
      if (!hasErrno(error, 'EEXIST', 'ENOSPC')) throw error;
    }
  }

  /** Undefined if the image is not mounted, or the kernel does not show the figure. */
  #readKernel(read: (device: string) => number): number | undefined {
    const mount = this.#mount();
    try {
      return mount ? read(deviceOf(mount)) : undefined;
    } catch (error) {
      if (hasErrno(error, 'ENOENT', 'EACCES')) return undefined;
      throw error;
    }
  }

  #mount(): string | undefined {
    const pid = new Holder(this.folder).pid();
    return pid ? `/proc/${pid}/root${POD_ROOT}/tmp` : undefined;
  }

  get #lostMarker(): string {
    return join(this.folder, 'writes-lost');
  }
}

function deviceOf(mount: string): string {
  const { dev } = statSync(mount);
  // Linux packs a device number as 12 high bits of the minor, 12 of the major, and 8 low bits of the minor.
  const [major, minor] = [(dev >>> 8) & 0xfff, (dev & 0xff) | ((dev >>> 12) & 0xfff00)];
  return basename(readlinkSync(`/sys/dev/block/${major}:${minor}`));
}

function bytesWrittenTo(device: string): number {
  const sectorsWritten = readFileSync(`/sys/block/${device}/stat`, 'utf8').trim().split(/\s+/)[6];
  return Number(sectorsWritten) * SECTOR_BYTES;
}

/** ext4 counts a failed write of data as a warning, and one of metadata as an error. `sync` reports each only once. */
function complaintsAbout(device: string): number {
  const count = (name: string): number => Number(readFileSync(`/sys/fs/ext4/${device}/${name}`, 'utf8'));
  return count('warning_count') + count('errors_count');
}
