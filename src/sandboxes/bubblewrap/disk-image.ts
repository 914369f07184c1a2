import { lstatSync, readFileSync, readlinkSync, statfsSync, statSync, symlinkSync } from 'node:fs';
import { rm, statfs, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hasErrno } from '../../shared/errors.js';
import { MiB } from '../../shared/limits.js';
import { freeBytesAt } from '../host-disk.js';
import { UTILITIES } from '../host-paths.js';
import { launchDetached } from '../supervised/spawner.js';
import { Holder } from './holder.js';
import { SANDBOX_ROOT } from './root-view.js';

/** The host's disk counts as full when less than this is free. */
const PROBE_BYTES = MiB;
const SECTOR_BYTES = 512;
const CHECK_SPACE_EVERY_MS = 500;
/** A file's modification time can be this much earlier than the real time of the write. */
const CLOCK_TICK_MS = 10;

/** Tracks when the host's disk last had free space. Whatever an image wrote before then was stored. */
export class FreeSpaceWatch {
  lastSeenAt = Date.now();

  constructor(folder: string) {
    const check = async (): Promise<void> => {
      const now = Date.now();
      const { bavail, bsize } = await statfs(folder);
      if (bavail * bsize >= PROBE_BYTES) this.lastSeenAt = now;
    };
    // A failed check counts as no free space.
    setInterval(() => check().catch(() => {}), CHECK_SPACE_EVERY_MS).unref();
  }
}

/**
 * A sandbox's own filesystem. Its image is a sparse file, which takes space on the host only as data is
 * written. So a write can succeed in the page cache, and be lost seconds later if the host's disk is full by
 * then.
 */
export class DiskImage {
  constructor(private readonly folder: string) {}

  /** Whether any write has failed to reach the host. Once true, it stays true. */
  hasLostWrites(): boolean {
    if (lstatSync(this.#lostMarker, { throwIfNoEntry: false })) return true;
    if (!this.#readKernel(failedWritesOf)) return false;
    this.#markLost();
    return true;
  }

  /**
   * Whether the kernel counts failed writes, which needs Linux 5.9 and /sys. Without the count, Writ creates
   * no new images, but still uses existing ones.
   */
  countsLostWrites(): boolean {
    return this.#readKernel(failedWritesOf) !== undefined;
  }

  /** A running total of what the loop device has written. */
  writtenBytes(): number | undefined {
    return this.#readKernel(bytesWrittenTo);
  }

  /**
   * An opaque value that changes whenever the files take more or less space. Undefined if the image is not
   * mounted.
   */
  usage(): string | undefined {
    const mount = this.#mount();
    if (!mount) return undefined;
    const { bfree, ffree } = statfsSync(mount);
    return `${bfree} ${ffree}`;
  }

  /** Writes cached changes through to the host. `hasLostWrites` then tells whether they were stored. */
  async flush(freeSpace: FreeSpaceWatch, writtenAtLastFlush = 0): Promise<void> {
    const mount = this.#mount();
    if (!mount) return;
    await launchDetached({
      argv: ['sync', '-f', mount],
      cwd: '/',
      env: { PATH: UTILITIES },
      descriptors: ['pipe', 'pipe'],
    });
    // The loop driver reports a partly stored write as a success, so the kernel's count can miss a loss.
    // Assume a loss if the image was written after the host last had free space, and the same amount would
    // not fit now.
    if (statSync(join(this.folder, 'disk.img')).mtimeMs + CLOCK_TICK_MS < freeSpace.lastSeenAt) return;
    const written = (this.writtenBytes() ?? Number.POSITIVE_INFINITY) - writtenAtLastFlush;
    // After a remount the total may belong to another loop device, and so be lower than before.
    if (await this.#hostLacks(written < 0 ? PROBE_BYTES : Math.min(written, PROBE_BYTES))) this.#markLost();
  }

  async #hostLacks(bytes: number): Promise<boolean> {
    if (freeBytesAt(this.folder) >= PROBE_BYTES) return false;
    // Try a real write: root can still use a filesystem's reserved blocks, which do not show as free.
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

  /** The kernel's counters vanish with the mount, so the loss is recorded as a symlink, which needs no free block. */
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
    return pid ? `/proc/${pid}/root${SANDBOX_ROOT}/tmp` : undefined;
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

/**
 * ext4 counts a failed data write as a warning and a failed metadata write as an error. `sync` would report each
 * only once, so the counters are read instead.
 */
function failedWritesOf(device: string): number {
  const count = (name: string): number => Number(readFileSync(`/sys/fs/ext4/${device}/${name}`, 'utf8'));
  return count('warning_count') + count('errors_count');
}
