import { statfsSync } from 'node:fs';
import type { AgentStopReason } from '../protocol/messages.js';
import { syncFilesystem } from '../system/vm.js';
import type { DiskLimit } from './disk.js';

const FULL_BYTES = 512 * 1024;

/** A VM's disk. Its size is the limit, so a program gets ENOSPC and nothing has to be stopped. */
export class VmDisk implements DiskLimit {
  usedBytes?: number;

  constructor(private readonly folder: string) {}

  async check(when: 'running' | 'ended'): Promise<AgentStopReason | undefined> {
    if (when === 'running') return undefined;
    // A later action may crash the kernel, which must not lose the files of one that has finished.
    syncFilesystem(this.folder);
    const { blocks, bfree, bavail, bsize, ffree } = statfsSync(this.folder);
    this.usedBytes = (blocks - bfree) * bsize;
    return bavail * bsize < FULL_BYTES || ffree === 0 ? 'disk_full' : undefined;
  }
}
