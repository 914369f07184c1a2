import { pipeline, Readable } from 'node:stream';
import { createGunzip } from 'node:zlib';
import { type Bytes, outputOf, requirePrograms } from './programs.js';

const MAGIC_BYTES = 6;

/** Undoes gzip, zstd or xz, as told by the first bytes. Anything else passes unchanged. */
export async function* decompress(source: Bytes, signal: AbortSignal): Bytes {
  const chunks = source[Symbol.asyncIterator]();
  let head = Buffer.alloc(0);
  while (head.length < MAGIC_BYTES) {
    const next = await chunks.next();
    if (next.done) break;
    head = Buffer.concat([head, next.value]);
  }
  async function* whole(): Bytes {
    yield head;
    yield* { [Symbol.asyncIterator]: () => chunks };
  }
  const magic = head.toString('hex', 0, MAGIC_BYTES);
  const program = magic.startsWith('28b52ffd') ? 'zstd' : magic === 'fd377a585a00' ? 'xz' : undefined;
  if (program) {
    requirePrograms([program]);
    yield* outputOf([program, '--decompress', '--stdout'], { input: whole(), signal });
  } else if (magic.startsWith('1f8b')) {
    // A failure of either stream ends the iteration, so the callback has nothing to do.
    yield* pipeline(Readable.from(whole()), createGunzip({ chunkSize: 1 << 18 }), () => {});
  } else yield* whole();
}
