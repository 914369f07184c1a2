import { randomUUID } from 'node:crypto';
import { rm, writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import type { BlobStore } from './blob-store.js';

/** Returns a health check that stores a small file and removes it. The file is made in `stagingFolder`. */
export function blobStoreProbe(blobs: BlobStore, stagingFolder: string): () => Promise<void> {
  // Reuse one key, so that at most one file is left behind in a store that refuses removals.
  const key = `probe-${randomUUID()}`;
  return async () => {
    const file = join(stagingFolder, randomUUID());
    try {
      await writeFile(file, 'Writ checks that it can store files here.\n', { mode: 0o600 });
      await blobs.put(key, file);
      await blobs.remove(key);
    } finally {
      await rm(file, { force: true });
    }
  };
}
