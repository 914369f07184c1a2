import type { FileHandle } from 'node:fs/promises';
import { Readable } from 'node:stream';
import { buffer } from 'node:stream/consumers';
import { createGunzip } from 'node:zlib';
import { extract } from 'tar-stream';
import { MiB } from '../../../shared/limits.js';
import { upTo } from '../../../shared/streams.js';

// A .deb is an `ar` archive of `debian-binary`, `control.tar` and `data.tar`, in that order. See deb(5).

const MAGIC = '!<arch>\n';
const HEADER_BYTES = 60;
/** The control archive also lists a checksum for each of the package's files. */
const LONGEST_CONTROL_BYTES = 64 * MiB;
/** A few bytes of zstd can expand to 128 KiB, so small steps bound the memory that one step takes. */
const ZSTD_STEP_BYTES = 256;

export interface Control {
  name: string;
  /** Includes the epoch, which the file's name leaves out. */
  version: string;
  architecture: string;
}

const tooLarge = (): Error => new Error('its control archive is too large');

const decompressors: Record<string, (packed: Buffer) => AsyncIterable<Uint8Array> | Uint8Array[]> = {
  'control.tar': (packed) => [packed],
  'control.tar.gz': (packed) => createGunzip().end(packed),
  async *'control.tar.xz'(packed) {
    const { XzReadableStream } = (await import('xz-decompress')).default;
    yield* new XzReadableStream(new Blob([new Uint8Array(packed)]).stream());
  },
  async *'control.tar.zst'(packed) {
    const { Decompress } = await import('fzstd');
    const ready: Uint8Array[] = [];
    const decoder = new Decompress((chunk) => ready.push(chunk));
    for (let at = 0; at < packed.length; at += ZSTD_STEP_BYTES) {
      decoder.push(packed.subarray(at, at + ZSTD_STEP_BYTES), at + ZSTD_STEP_BYTES >= packed.length);
      yield* ready.splice(0);
    }
  },
};

/** Reads what a .deb says of itself. Throws if the file is not a .deb. */
export async function readControl(deb: FileHandle): Promise<Control> {
  const read = async (position: number, length: number): Promise<Buffer> => {
    const { buffer, bytesRead } = await deb.read(Buffer.alloc(length), 0, length, position);
    if (bytesRead < length) throw new Error('it is cut short');
    return buffer;
  };
  const memberAt = async (position: number): Promise<{ name: string; start: number; bytes: number }> => {
    const header = String(await read(position, HEADER_BYTES));
    const bytes = Number(header.slice(48, 58));
    if (!(bytes >= 0 && bytes <= LONGEST_CONTROL_BYTES)) throw tooLarge();
    return { name: header.slice(0, 16).replace(/\/? *$/, ''), start: position + HEADER_BYTES, bytes };
  };
  if (String(await read(0, MAGIC.length)) !== MAGIC) throw new Error('it is not an ar archive');
  const first = await memberAt(MAGIC.length);
  const { name, start, bytes } = await memberAt(first.start + first.bytes + (first.bytes % 2));
  const decompress = Object.hasOwn(decompressors, name) && decompressors[name];
  if (!decompress) throw new Error('it has no control archive');

  const entries = extract();
  const unpacked = Readable.from(upTo(decompress(await read(start, bytes)), LONGEST_CONTROL_BYTES, tooLarge));
  unpacked.on('error', (error) => entries.destroy(error)).pipe(entries);
  try {
    for await (const entry of entries) {
      if (/^(\.\/)?control$/.test(entry.header.name)) return parseControl(String(await buffer(entry)));
      entry.resume();
    }
  } finally {
    unpacked.destroy();
  }
  throw new Error('it has no control file');
}

function parseControl(text: string): Control {
  const field = (name: string): string => {
    const value = new RegExp(String.raw`^${name}:[ \t]*([\w.+~:-]{1,200})\s*$`, 'im').exec(text)?.[1];
    if (!value) throw new Error(`its control file has no ${name}`);
    return value;
  };
  return { name: field('Package'), version: field('Version'), architecture: field('Architecture') };
}
