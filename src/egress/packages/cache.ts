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
  /** The caller closes it. It stays readable if the cache drops the file. */
  handle: FileHandle;
  bytes: number;
  hashes: Record<string, string>;
  cached: boolean;
}

export const cacheFolderOf = (root: string, tenant: string): string => join(root, LAYOUT_VERSION, tenant);

/** Package files by tenant and hash. Each is hashed again before it is served, so the folder is not trusted. */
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

  /** A release whose index gives no hash is fetched every time. */
  async get(
    tenant: string,
    { hash, file }: Release,
    download: () => AsyncIterable<Buffer>,
  ): Promise<PackageFile> {
    const path = hash && join(cacheFolderOf(this.settings.folder, tenant), `${hash.algorithm}-${hash.hex}`);
    const kept = path && (await checked(path, hash).catch(() => undefined));
    if (kept) {
      await kept.handle.utimes(new Date(), new Date());
      return { ...kept, cached: true };
    }

    const draft = join(this.#drafts, randomUUID());
    try {
      await pipeline(download, createWriteStream(draft, { mode: 0o600 }));
      const fetched = await checked(draft, hash);
      if (!fetched)
        throw new Blocked('hash_mismatch', {
          detail: `${file} does not have the hash that its index gives.`,
        });
      // A cache that cannot keep the file costs only a later download.
      if (path) await this.#keep(draft, path, fetched.bytes).catch(logFailure('Caching a package'));
      return { ...fetched, cached: false };
    } finally {
      await rm(draft, { force: true });
    }
  }

  async #keep(draft: string, path: string, bytes: number): Promise<void> {
    await mkdir(dirname(path), { recursive: true, mode: 0o700 });
    await rename(draft, path);
    this.#addedBytes += bytes;
    let room = this.settings.maxMb * MiB;
    if (this.#addedBytes < room / 10) return;
    this.#addedBytes = 0;
    const paths = (await readdir(this.#files, { recursive: true })).map((name) => join(this.#files, name));
    const entries = await Promise.all(paths.map(async (one) => ({ one, stats: await stat(one) })));
    for (const { one, stats } of entries
      .filter(({ stats }) => stats.isFile())
      .sort((a, b) => b.stats.mtimeMs - a.stats.mtimeMs)) {
      room -= stats.size;
      if (room < 0) await rm(one, { force: true });
    }
  }
}

/** Undefined if the file does not have the hash. */
async function checked(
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
