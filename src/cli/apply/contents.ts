import { createHash } from 'node:crypto';
import { createReadStream, createWriteStream, mkdtempSync, rmSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { hashing } from '../../client/adapters/local-folder/hashing.js';
import type { WritClient } from '../../client/client.js';
import { isWithheld, type StoredBytes, whyWithheld } from '../../shared/changes/change-set.js';
import { hasCode, WritError } from '../../shared/errors.js';

/** A downloaded artifact, or why the gateway does not serve the artifact. */
type Download = { file: string } | { refusal: 'withheld' | 'expired' };
type Downloader = Pick<WritClient, 'download'>;

/** Fetches the content of changed files. Each artifact is downloaded once, to a temporary folder. */
export class Contents {
  readonly #downloads = new Map<string, Download>();

  private constructor(
    private readonly client: Downloader,
    private readonly folder: string,
  ) {}

  static async with<T>(client: Downloader, work: (contents: Contents) => Promise<T>): Promise<T> {
    const folder = mkdtempSync(join(tmpdir(), 'writ-apply-'));
    try {
      return await work(new Contents(client, folder));
    } finally {
      rmSync(folder, { recursive: true, force: true });
    }
  }

  /** Downloads the bytes. Returns why they cannot be had, or undefined if `open` can now read them. */
  async whyMissing(stored: StoredBytes): Promise<string | undefined> {
    const { uri } = stored;
    // The gateway would serve these bytes to an admin, who must ask for them by name.
    if (isWithheld(stored, true)) return whyWithheld(stored);
    if (!uri) return 'too large to have been kept';
    const download = this.#downloads.get(uri) ?? (await this.#download(uri));
    this.#downloads.set(uri, download);
    if ('file' in download) return undefined;
    return download.refusal === 'withheld' ? whyWithheld(stored) : 'no longer stored';
  }

  async #download(uri: string): Promise<Download> {
    const file = join(this.folder, String(this.#downloads.size));
    try {
      await pipeline((await this.client.download(uri)).content, createWriteStream(file));
      return { file };
    } catch (error) {
      if (!hasCode(error, 'artifact_quarantined', 'not_found')) throw error;
      return { refusal: error.code === 'not_found' ? 'expired' : 'withheld' };
    }
  }

  /** Streams downloaded bytes, and throws at their end if their hash is wrong. */
  async *open({ uri = '', offset = 0, bytes, sha256 }: StoredBytes): AsyncGenerator<Uint8Array> {
    const download = this.#downloads.get(uri);
    if (!download || !('file' in download)) throw new Error(`${uri} has not been downloaded`);
    const hash = createHash('sha256');
    if (bytes > 0)
      yield* hashing(createReadStream(download.file, { start: offset, end: offset + bytes - 1 }), hash);
    if (hash.digest('hex') !== sha256)
      throw new WritError(
        'artifact_corrupt',
        `The bytes of ${uri} are not those that were saved. Try again.`,
      );
  }

  /** Returns undefined if the bytes cannot be had. */
  async read(stored: StoredBytes): Promise<Buffer | undefined> {
    if (await this.whyMissing(stored)) return undefined;
    const chunks: Uint8Array[] = [];
    for await (const chunk of this.open(stored)) chunks.push(chunk);
    return Buffer.concat(chunks);
  }
}
