import { lstatSync, readFileSync, readlinkSync, statfsSync, statSync, symlinkSync } from 'node:fs';
import { rm, writeFile } from 'node:fs/promises';
import { basename, join } from 'node:path';
import { hasErrno } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import { freeBytesAt } from '../host-disk.js';
import { launchDetached } from '../spawner.js';
import { Holder } from './holder.js';
import { POD_ROOT } from './root-view.js';
import { UTILITIES } from './toolchains.js';

const PROBE_BYTES = MiB;

/**
 * A sandbox's own filesystem. Its image is a sparse file, so that an idle sandbox takes only what it holds.
 * A write therefore succeeds in memory, and can fail seconds later if the host's disk is full by then.
 */
export class DiskImage {
  constructor(private readonly folder: string) {}

  /** Whether any write has failed to reach the host. Once true, it stays true. */
  hasLostWrites(): boolean {
    if (lstatSync(this.#lostMarker, { throwIfNoEntry: false })) return true;
    const mount = this.#mount();
    if (!mount || kernelComplaintsAbout(mount) === 0) return false;
    this.#markLost();
    return true;
  }

  /** Changes whenever files take more or less space. */
  usage(): string | undefined {
    const mount = this.#mount();
    if (!mount) return undefined;
    const { bfree, ffree } = statfsSync(mount);
    return `${bfree} ${ffree}`;
  }

  /** Hands pending writes to the host. `hasLostWrites` then tells whether they arrived. */
  async flush(): Promise<void> {
    const mount = this.#mount();
    if (!mount) return;
    await launchDetached({
      argv: ['sync', '-f', mount],
      cwd: '/',
      env: { PATH: UTILITIES },
      descriptors: ['pipe', 'pipe'],
    });
    // The loop driver takes a write that was stored only in part for a success.
    if (await this.#isHostFull()) this.#markLost();
  }

  async #isHostFull(): Promise<boolean> {
    if (freeBytesAt(this.folder) >= PROBE_BYTES) return false;
    // Root can still write into the blocks that a filesystem reserves for it.
    const probe = join(this.folder, 'probe');
    try {
      await writeFile(probe, Buffer.alloc(PROBE_BYTES));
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

  #mount(): string | undefined {
    const pid = new Holder(this.folder).pid();
    return pid ? `/proc/${pid}/root${POD_ROOT}/tmp` : undefined;
  }

  get #lostMarker(): string {
    return join(this.folder, 'writes-lost');
  }
}

/** ext4 counts a failed write of data as a warning, and one of metadata as an error. `sync` reports each only once. */
function kernelComplaintsAbout(mount: string): number {
  const { dev } = statSync(mount);
  // Linux packs a device number as 12 high bits of the minor, 12 of the major, and 8 low bits of the minor.
  const [major, minor] = [(dev >>> 8) & 0xfff, (dev & 0xff) | ((dev >>> 12) & 0xfff00)];
  const device = basename(readlinkSync(`/sys/dev/block/${major}:${minor}`));
  const count = (name: string): number => Number(readFileSync(`/sys/fs/ext4/${device}/${name}`, 'utf8'));
  return count('warning_count') + count('errors_count');
}
