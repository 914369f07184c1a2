import { createHash } from 'node:crypto';
import { deflateSync } from 'node:zlib';
import { structuredPatch } from 'diff';
import { isBinary, type Mode } from '../../shared/changes/change-set.js';
import { KiB } from '../../shared/limits.js';
import { offload } from '../../shared/threads/offload.js';

// Patch text has one character for each byte, so that a file in any encoding comes through unchanged.

const BYTES = 'latin1';
/** A search for the shortest diff takes quadratic time. Past this many edits, the whole text is replaced. */
const MAX_EDITS = 3000;
const BASE85 = '0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz!#$%&()*+-;<=>?@^_`{|}~';
const BINARY_LINE_BYTES = 52;
const NO_NEWLINE = '\\ No newline at end of file';

export interface Side {
  path: string;
  mode: Mode;
  /** Absent if the file is too large for a patch. */
  content?: Uint8Array;
}

export interface FilePair {
  before?: Side;
  after?: Side;
  isContentSame: boolean;
  /** Set for a rename, from 0.5 to 1. */
  similarity?: number;
  /** Whether to include the content of a binary file. */
  binary: boolean;
}

/** Quotes a path as git does. */
function quoted(path: string): string {
  const raw = Buffer.from(path).toString(BYTES);
  const escaped = raw.replace(/[^ -~]|["\\]/g, (byte) =>
    '"\\'.includes(byte) ? `\\${byte}` : `\\${byte.charCodeAt(0).toString(8).padStart(3, '0')}`,
  );
  return escaped === raw ? raw : `"${escaped}"`;
}

const bufferOf = (content: Uint8Array): Buffer =>
  Buffer.from(content.buffer, content.byteOffset, content.length);

function blobId(side: Side | undefined, content: Uint8Array): string {
  if (!side) return '0'.repeat(40);
  return createHash('sha1').update(`blob ${content.length}\0`).update(content).digest('hex');
}

function headerOf({ before, after, similarity }: FilePair): string[] {
  const [from, to] = [before ?? after, after ?? before] as [Side, Side];
  const lines = [`diff --git ${quoted(`a/${from.path}`)} ${quoted(`b/${to.path}`)}`];
  if (!before) lines.push(`new file mode ${to.mode}`);
  else if (!after) lines.push(`deleted file mode ${from.mode}`);
  else if (from.mode !== to.mode) lines.push(`old mode ${from.mode}`, `new mode ${to.mode}`);
  if (similarity)
    lines.push(
      `similarity index ${Math.floor(100 * similarity)}%`,
      `rename from ${quoted(from.path)}`,
      `rename to ${quoted(to.path)}`,
    );
  return lines;
}

function bodyOf({ before, after, binary }: FilePair): string[] {
  const [from, to] = [
    before ? quoted(`a/${before.path}`) : '/dev/null',
    after ? quoted(`b/${after.path}`) : '/dev/null',
  ];
  const differ = `Binary files ${from} and ${to} differ`;
  const [earlier, later] = [before, after].map((side) => (side ? side.content : new Uint8Array()));
  if (!earlier || !later) return [differ];
  const isText = !isBinary(earlier) && !isBinary(later);
  // `git apply` needs whole ids for a binary file.
  const ids = [blobId(before, earlier), blobId(after, later)].map((id) =>
    !isText && binary ? id : id.slice(0, 7),
  );
  const index = `index ${ids.join('..')}${before?.mode === after?.mode ? ` ${after?.mode}` : ''}`;
  if (!isText)
    return binary ? [index, 'GIT binary patch', literal(later), literal(earlier)] : [index, differ];
  if (earlier.length + later.length === 0) return [index];
  const withTab = (name: string): string => (name.includes(' ') ? `${name}\t` : name);
  const hunks = hunksOf(bufferOf(earlier).toString(BYTES), bufferOf(later).toString(BYTES));
  return [index, `--- ${withTab(from)}`, `+++ ${withTab(to)}`, ...hunks];
}

function hunksOf(earlier: string, later: string): string[] {
  const patch = structuredPatch('', '', earlier, later, '', '', { context: 3, maxEditLength: MAX_EDITS });
  const range = (start: number, count: number): string =>
    count === 1 ? String(start) : `${count === 0 ? start - 1 : start},${count}`;
  return (patch?.hunks ?? [replacement(earlier, later)]).map(
    ({ oldStart, oldLines, newStart, newLines, lines }) =>
      `@@ -${range(oldStart, oldLines)} +${range(newStart, newLines)} @@\n${lines.join('\n')}`,
  );
}

type Hunk = Record<'oldStart' | 'oldLines' | 'newStart' | 'newLines', number> & { lines: string[] };

/** One hunk that removes a text and adds another. */
function replacement(earlier: string, later: string): Hunk {
  const marked = (sign: string, text: string): { count: number; lines: string[] } => {
    const lines = text === '' ? [] : text.replace(/\n$/, '').split('\n');
    const end = text === '' || text.endsWith('\n') ? [] : [NO_NEWLINE];
    return { count: lines.length, lines: [...lines.map((line) => sign + line), ...end] };
  };
  const [removed, added] = [marked('-', earlier), marked('+', later)];
  const lines = [...removed.lines, ...added.lines];
  return { oldStart: 1, oldLines: removed.count, newStart: 1, newLines: added.count, lines };
}

/** Git's form of binary content: compressed, in lines of base 85 that each begin with a letter for their length. */
function literal(content: Uint8Array): string {
  const packed = deflateSync(content, { level: 1 });
  const lines = [`literal ${content.length}`];
  for (let at = 0; at < packed.length; at += BINARY_LINE_BYTES) {
    const bytes = Math.min(BINARY_LINE_BYTES, packed.length - at);
    const padded = Buffer.alloc(4 * Math.ceil(bytes / 4));
    packed.copy(padded, 0, at);
    const codes = [bytes + (bytes <= 26 ? 64 : 70)];
    for (let word = 0; word < padded.length; word += 4)
      for (let unit = 85 ** 4; unit >= 1; unit /= 85)
        codes.push(BASE85.charCodeAt(Math.floor(padded.readUInt32BE(word) / unit) % 85));
    lines.push(String.fromCharCode(...codes));
  }
  return `${lines.join('\n')}\n`;
}

/** One file's part of a git patch. */
function filePatch(pair: FilePair): Uint8Array {
  const lines = [...headerOf(pair), ...(pair.isContentSame ? [] : bodyOf(pair))];
  return Buffer.from(`${lines.join('\n')}\n`, BYTES);
}

export const filePatchWithinTime = offload(filePatch, {
  moduleUrl: import.meta.url,
  timeoutMs: 60_000,
  overLimit: { code: 'artifact_limit', subject: 'Comparing a file', advice: 'Use `writ apply` to get it.' },
  isLarge: ([{ before, after }]) =>
    (before?.content?.length ?? 0) + (after?.content?.length ?? 0) > 256 * KiB,
});
