import { once } from 'node:events';
import { PassThrough } from 'node:stream';
import type { Artifact } from '../../shared/artifact.js';
import type { StoredBytes } from '../../shared/changes/change-set.js';
import { sha256 } from '../../shared/fingerprint.js';
import { MiB } from '../../shared/limits.js';

/** Stores many files end to end as one artifact, which is far quicker than an artifact for each. */
export class Pack {
  readonly #stream = new PassThrough({ highWaterMark: MiB });
  readonly #stored = new Map<string, StoredBytes>();
  #uploading?: Promise<Artifact>;
  #bytes = 0;

  constructor(private readonly upload: (content: AsyncIterable<Buffer>) => Promise<Artifact>) {
    this.#stream.on('error', () => {});
  }

  /** Returns where the content lies in the artifact. Equal content is stored once. */
  async add(content: Buffer): Promise<StoredBytes> {
    const hash = sha256(content);
    const earlier = this.#stored.get(hash);
    if (earlier) return earlier;
    const stored = { sha256: hash, bytes: content.length, offset: this.#bytes };
    this.#stored.set(hash, stored);
    this.#bytes += content.length;
    if (!this.#uploading) {
      this.#uploading = this.upload(this.#stream);
      // Avoid an unhandled rejection: the next wait for the upload reports the failure.
      this.#uploading.catch(() => {});
    }
    if (!this.#stream.write(content))
      await Promise.race([this.#uploading, once(this.#stream, 'drain').catch(() => this.#uploading)]);
    return stored;
  }

  /** Returns the artifact's URI, or undefined if nothing was added. */
  async finish(): Promise<string | undefined> {
    this.#stream.end();
    return (await this.#uploading)?.uri;
  }

  /** Stops an unfinished upload. */
  abandon(): void {
    this.#stream.destroy();
  }
}
