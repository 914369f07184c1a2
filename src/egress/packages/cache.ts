import { createHash, randomUUID } from 'node:crypto';
import { createWriteStream, mkdirSync, rmSync } from 'node:fs';
import { type FileHandle, mkdir, open, readdir, rename, rm, stat } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { logFailure } from '../../shared/background-failure.js';
import { MiB } from '../../shared/limits.js';
import { Blocked } from '../blocked.js';
import type { EgressSettings } from '../settings.js';
import type { Hash, Release } from './ecosystem.js';

const LAYOUT_VERSION = 'v1';

export interface PackageFile {
  /** The caller closes the handle, which stays readable even if the cache evicts the file. */
  handle: FileHandle;
  bytes: number;
  hashes: Record<string, string>;
  cached: boolean;
}

export const cacheFolderOf = (root: string, tenant: string): string => join(root, LAYOUT_VERSION, tenant);

/**
 * Caches package files by tenant and hash. A file is hashed again before it is served, so the folder need not be
 * trusted.
 */
export class PackageCache {
  readonly #drafts: string;
  readonly #files: string;
  #addedBytes = Number.POSITIVE_INFINITY;

  constructor(private readonly settings: EgressSettings['cache']) {
    this.#drafts = join(settings.folder, 'drafts');
    this.#files = join(settings.folder, LAYOUT_VERSION);
    rmSync(this.#drafts, { recursive: true, force: true });
    mkdirSync(this.#drafts, { recursive: true, mode: 0o700 });
  }

  /**
   * Returns a release's file from the cache, or downloads the file and checks its hash. A release whose index
   * gives no hash is downloaded every time.
   */
  async get(
    tenant: string,
    { hash, file }: Pick<Release, 'hash' | 'file'>,
    download: () => AsyncIterable<Buffer>,
  ): Promise<PackageFile> {
    const path = hash && join(cacheFolderOf(this.settings.folder, tenant), `${hash.algorithm}-${hash.hex}`);
    const hit = path && (await openVerified(path, hash).catch(() => undefined));
    if (hit) {
      await hit.handle.utimes(new Date(), new Date());
      return { ...hit, cached: true };
    }

    const draft = join(this.#drafts, randomUUID());
    try {
      await pipeline(download, createWriteStream(draft, { mode: 0o600 }));
      const fetched = await openVerified(draft, hash);
      if (!fetched)
        throw new Blocked('hash_mismatch', {
          detail: `${file} does not have the hash that its index gives.`,
        });
      // A failure to cache the file only costs another download later.
      if (path) await this.#store(draft, path, fetched.bytes).catch(logFailure('Caching a package'));
      return { ...fetched, cached: false };
    } finally {
      await rm(draft, { force: true });
    }
  }

  /** Stores a file. Each time a tenth of the size limit has been added, the least recently used files are evicted. */
  async #store(draft: string, path: string, bytes: number): Promise<void> {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await rename(draft, path);
    this.#addedBytes += bytes;
    let remainingBytes = this.settings.maxMb * MiB;
    if (this.#addedBytes < remainingBytes / 10) return;
    this.#addedBytes = 0;
    const paths = (await readdir(this.#files, { recursive: true })).map((name) => join(this.#files, name));
    const entries = await Promise.all(paths.map(async (file) => ({ file, stats: await stat(file) })));
    for (const { file, stats } of entries
      .filter(({ stats }) => stats.isFile())
      .sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs)) {
      remainingBytes -= stats.size;
      if (remainingBytes < 0) await rm(file, { force: true });
    }
  }
}

/** Opens and hashes a file. Returns undefined if the hash is not the expected one. */
async function openVerified(
  path: string,
  expected: Hash | undefined,
): Promise<Omit<PackageFile, 'cached'> | undefined> {
  const handle = await open(path);
  const digests = [...new Set(['sha256', expected?.algorithm ?? 'sha256'])].map((name) => ({
    name,
    hash: createHash(name),
  }));
  let bytes = 0;
  for await (const chunk of handle.createReadStream({ autoClose: false })) {
    bytes += chunk.length;
    for (const { hash } of digests) hash.update(chunk);
  }
  const hashes = Object.fromEntries(digests.map(({ name, hash }) => [name, hash.digest('hex')]));
  if (!expected || hashes[expected.algorithm] === expected.hex) return { handle, bytes, hashes };
  await handle.close();
  return undefined;
}
