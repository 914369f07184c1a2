import { createWriteStream, existsSync, statSync } from 'node:fs';
import { open, writeFile } from 'node:fs/promises';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { MiB } from '../../shared/limits.js';
import type { ByteRange, Output, OutputStats } from './output.js';

/** Output that is kept in a file on this machine. An empty file beside it records that it was masked. */
export class OutputFile implements Output {
  constructor(private readonly file: string) {}

  async stat(): Promise<OutputStats> {
    const { size = 0, mtimeMs = 0 } = statSync(this.file, { throwIfNoEntry: false }) ?? {};
    return { bytes: size, modifiedAtMs: mtimeMs, isMasked: size > 0 && existsSync(this.#maskedMarker) };
  }

  async read({ start, length = Number.POSITIVE_INFINITY }: ByteRange): Promise<Readable> {
    return (await open(this.file)).createReadStream({ start, end: start + length - 1, highWaterMark: MiB });
  }

  async overwrite(masked: AsyncIterable<Buffer>): Promise<void> {
    await writeFile(this.#maskedMarker, '', { mode: 0o600, flush: true });
    // Writing in place needs no free space, and is safe because the writer stays behind the reader.
    await pipeline(masked, createWriteStream(this.file, { flags: 'r+' }));
  }

  get #maskedMarker(): string {
    return `${this.file}.masked`;
  }
}
