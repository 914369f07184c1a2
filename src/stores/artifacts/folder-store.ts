import { randomUUID } from 'node:crypto';
import { statSync } from 'node:fs';
import { copyFile, link, mkdir, open, rename, rm } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import type { Readable } from 'node:stream';
import { hasErrno } from '../../shared/errors.js';
import { syncToDisk } from '../private-file.js';
import type { BlobStore } from './blob-store.js';

export class FolderStore implements BlobStore {
  constructor(private readonly root: string) {}

  async put(key: string, file: string): Promise<void> {
    const path = join(this.root, key);
    const folder = dirname(path);
    const firstCreated = await mkdir(folder, { recursive: true, mode: 0o700 });
    // Replace an existing copy of the wrong size, such as one left by an interrupted move of the store.
    if (statSync(path, { throwIfNoEntry: false })?.size !== statSync(file).size) {
      const draft = `${path}.${randomUUID()}`;
      try {
        // Try a hard link, which copies nothing. It fails across filesystems, so fall back to a copy.
        await link(file, draft).catch(() => copyFile(file, draft));
        await syncToDisk(draft);
        await rename(draft, path);
      } finally {
        await rm(draft, { force: true });
      }
    }
    await syncToDisk(folder);
    for (let made = folder; firstCreated && made.startsWith(firstCreated); made = dirname(made)) {
      await syncToDisk(dirname(made));
    }
  }

  remove(key: string): Promise<void> {
    return rm(join(this.root, key), { force: true });
  }

  removeAll(prefix: string): Promise<void> {
    return rm(join(this.root, prefix), { recursive: true, force: true });
  }

  async get(key: string, offset: number): Promise<Readable | undefined> {
    try {
      return (await open(join(this.root, key))).createReadStream({ start: offset });
    } catch (error) {
      if (hasErrno(error, 'ENOENT')) return undefined;
      throw error;
    }
  }
}
