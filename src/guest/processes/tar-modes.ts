import { Transform } from 'node:stream';

const BLOCK_BYTES = 512;
/** The largest long name or PAX header that is read. */
const MAX_EXTENSION_BYTES = 1024 * 1024;
const FIELD = {
  name: [0, 100],
  mode: [100, 108],
  size: [124, 136],
  checksum: [148, 156],
  type: [156, 157],
  magic: [257, 263],
  prefix: [345, 500],
} as const;
const TYPE = { folder: '5', longName: 'L', longLink: 'K', pax: 'x', globalPax: 'g' };

export interface TarEntry {
  /** With one character for each byte, since names need not be valid UTF-8. */
  name: string;
  mode: number;
  isFolder: boolean;
}

const untilNul = (text: string): string => text.replace(/\0.*/s, '');
const textOf = (header: Buffer, field: keyof typeof FIELD): string =>
  untilNul(header.toString('latin1', ...FIELD[field]));

/** A number is octal, or binary if its first bit is set. */
function numberOf(header: Buffer, field: 'mode' | 'size'): number {
  const [start, end] = FIELD[field];
  if (header[start] === 0x80) return header.readUIntBE(end - 6, 6);
  return Math.max(0, Number.parseInt(textOf(header, field), 8) || 0);
}

function setMode(header: Buffer, mode: number): void {
  header.write(`${mode.toString(8).padStart(7, '0')}\0`, FIELD.mode[0]);
  header.fill(' ', ...FIELD.checksum);
  const checksum = header.reduce((sum, byte) => sum + byte, 0);
  header.write(`${checksum.toString(8).padStart(6, '0')}\0`, FIELD.checksum[0]);
}

/** Reads the records of a PAX header, each of which is `LENGTH KEY=VALUE\n`. */
function paxRecords(text: string): Map<string, string> {
  const records = new Map<string, string>();
  for (let rest = text; ; ) {
    const [lead = '', length = 0, key] = /^(\d+) ([^=]+)=/.exec(rest) ?? [];
    if (!key || Number(length) <= lead.length) return records;
    records.set(key, rest.slice(lead.length, Number(length) - 1));
    rest = rest.slice(Number(length));
  }
}

/** Passes a tar stream on, with the mode of each entry replaced by what `modeOf` returns. No other byte changes. */
export function withModes(modeOf: (entry: TarEntry) => number): Transform {
  let partial: Buffer = Buffer.alloc(0);
  let bodyLeft = 0;
  /** The body that is being read, if it describes the next entry. */
  let extension: { type: string; text: string } | undefined;
  let next = new Map<string, string>();

  function readHeader(header: Buffer): void {
    if (extension?.type === TYPE.longName) next.set('path', untilNul(extension.text));
    else if (extension) next = new Map([...next, ...paxRecords(extension.text)]);
    extension = undefined;
    const type = textOf(header, 'type');
    let size = numberOf(header, 'size');
    if (type === TYPE.longName || type === TYPE.pax) extension = { type, text: '' };
    else if (type !== TYPE.longLink && type !== TYPE.globalPax && textOf(header, 'mode') !== '') {
      const prefix = textOf(header, 'magic') === 'ustar' ? textOf(header, 'prefix') : '';
      const name = next.get('path') ?? (prefix && `${prefix}/`) + textOf(header, 'name');
      const entry = { name, mode: numberOf(header, 'mode'), isFolder: type === TYPE.folder };
      const mode = modeOf(entry);
      if (mode !== entry.mode) setMode(header, mode);
      size = entry.isFolder ? 0 : Math.max(0, Number(next.get('size')) || size);
      next = new Map();
    }
    bodyLeft = Math.ceil(size / BLOCK_BYTES) * BLOCK_BYTES;
  }

  return new Transform({
    transform(chunk: Buffer, _, done) {
      const bytes = Buffer.concat([partial, chunk]);
      let at = 0;
      while (at < bytes.length && (bodyLeft > 0 || bytes.length - at >= BLOCK_BYTES)) {
        const part = bytes.subarray(at, at + (bodyLeft || BLOCK_BYTES));
        at += part.length;
        if (bodyLeft === 0) readHeader(part);
        else {
          bodyLeft -= part.length;
          if (extension && extension.text.length < MAX_EXTENSION_BYTES)
            extension.text += part.toString('latin1');
        }
      }
      partial = bytes.subarray(at);
      done(null, bytes.subarray(0, at));
    },
    flush: (done) => done(null, partial),
  });
}
