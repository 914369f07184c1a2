import { createHash, randomUUID } from 'node:crypto';
import { type FileHandle, open, rm } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { MiB } from '../../shared/limits.js';

export const IN_MEMORY_BYTES = MiB;

export interface HashedBody {
  sha256: string;
  bytes: number;
  /** The caller must read or destroy this stream, which may hold a file open. */
  stream: Readable;
}

/** Reads a body to its end, because a signature needs its hash before the first byte is sent. */
export async function hashBody(source: AsyncIterable<Buffer>, folder: string): Promise<HashedBody> {
  const hash = createHash('sha256');
  const chunks: Buffer[] = [];
  let bytes = 0;
  let file: FileHandle | undefined;
  try {
    for await (const chunk of source) {
      hash.update(chunk);
      chunks.push(chunk);
      bytes += chunk.length;
      if (bytes <= IN_MEMORY_BYTES) continue;
      file ??= await openNameless(folder);
      await file.appendFile(Buffer.concat(chunks.splice(0)));
    }
  } catch (error) {
    await file?.close();
    throw error;
  }
  const stream = file ? file.createReadStream({ start: 0 }) : Readable.from(chunks);
  return { sha256: hash.digest('hex'), bytes, stream };
}

/** Opens a file that has no name, so that its space is freed even if the worker dies. */
async function openNameless(folder: string): Promise<FileHandle> {
  const path = join(folder, randomUUID());
  const file = await open(path, 'wx+', 0o600);
  await rm(path, { force: true });
  return file;
}
