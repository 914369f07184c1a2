import { closeSync, openSync, readSync, writeFileSync } from 'node:fs';
import type { Bytes } from './programs.js';

const CHUNK_BYTES = 1 << 20;

/** Where a file's content lies in a `Spool`. */
export interface Extent {
  offset: number;
  size: number;
}

/** One file that holds the contents of many, so that no name from an archive ever becomes a path on this machine. */
export class Spool {
  readonly #descriptor: number;
  #size = 0;

  constructor(file: string) {
    this.#descriptor = openSync(file, 'ax+', 0o600);
  }

  async append(content: Bytes): Promise<Extent> {
    const offset = this.#size;
    for await (const chunk of content) {
      writeFileSync(this.#descriptor, chunk);
      this.#size += chunk.length;
    }
    return { offset, size: this.#size - offset };
  }

  async *read({ offset, size }: Extent): Bytes {
    for (let done = 0; done < size; done += CHUNK_BYTES) {
      const chunk = Buffer.alloc(Math.min(CHUNK_BYTES, size - done));
      readSync(this.#descriptor, chunk, 0, chunk.length, offset + done);
      yield chunk;
    }
  }

  close(): void {
    closeSync(this.#descriptor);
  }
}
