import { createHash, randomUUID } from 'node:crypto';
import { createWriteStream, lstatSync, mkdirSync, openSync, renameSync, rmSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { isDeepStrictEqual } from 'node:util';
import { formatMode } from '../../../shared/artifact.js';
import { type DestinationState, inspectDestination } from './destination.js';
import { hashing } from './hashing.js';

export interface NewFile {
  /** The path to write, relative to the destination folder. */
  name: string;
  sha256: string;
  mode: string;
  open(): Promise<AsyncIterable<Uint8Array> | Iterable<Uint8Array>>;
}

/**
 * Replaces the file atomically, so that an interrupted download leaves the old file intact. Returns the new
 * file's mode.
 */
export async function replaceFile(root: string, file: NewFile, found: DestinationState): Promise<string> {
  const target = join(root, file.name);
  const content = await file.open();
  mkdirSync(dirname(target), { recursive: true });
  const temporary = join(dirname(target), `.writ-${randomUUID()}`);
  try {
    const hash = createHash('sha256');
    const mode = Number.parseInt(file.mode, 8) & 0o777;
    // Open the file before creating the stream. The stream would open it asynchronously, and could create
    // it after `finally` has tried to remove it, which would leave the temporary file behind.
    const fd = openSync(temporary, 'wx', mode);
    await pipeline(hashing(content, hash), createWriteStream(temporary, { fd }));
    if (hash.digest('hex') !== file.sha256)
      throw new Error('the bytes that arrived are not those that were saved');
    if (!isDeepStrictEqual(await inspectDestination(root, file.name), found))
      throw new Error('yours changed during the copy');
    renameSync(temporary, target);
    return formatMode(lstatSync(target).mode);
  } finally {
    rmSync(temporary, { force: true });
  }
}
