import { constants } from 'node:fs';
import { type Output, readRange, sizeOf } from '../../sandboxes/output/output.js';
import { formatMode } from '../../shared/artifact.js';
import { type JsonObject, jsonBytes } from '../../shared/json.js';
import { limits } from '../../shared/limits.js';
import { CUT_MARK } from '../../shared/text.js';
import type { ChannelContext } from '../channel.js';
import type { FileFacts, FilesPayloadOf } from './action.js';

const types: Record<number, string> = {
  [constants.S_IFREG]: 'file',
  [constants.S_IFDIR]: 'directory',
  [constants.S_IFLNK]: 'symlink',
};

export function describeEntry(hexMode = '0', bytes = '0'): FileFacts {
  const mode = Number.parseInt(hexMode, 16);
  return { type: types[mode & constants.S_IFMT] ?? 'other', bytes: Number(bytes), mode: formatMode(mode) };
}

/** A probe's page is larger, because only a check reads it. */
export const pageBytesOf = ({ previewBytes }: ChannelContext): number =>
  Math.max(previewBytes, limits.pageBytes);

/** Reads the output of a listing or a search. `isClipped` means that the output reached its size limit. */
export async function readListing(output: Output): Promise<{ text: string; isClipped: boolean }> {
  const bytes = Math.min(await sizeOf(output), limits.listingBytes);
  return { text: String(await readRange(output, 0, bytes)), isClipped: bytes === limits.listingBytes };
}

/**
 * Picks the items that the request asks for, as far as they fit in a page. A clipped list has no `total`, and
 * its last page is `truncated` with no `nextOffset`.
 */
export function pageOf<Item extends JsonObject>(
  all: Iterable<Item>,
  { offset = 0, limit = limits.listedEntries }: { offset?: number; limit?: number },
  isClipped: boolean,
  context: ChannelContext,
): { items: Item[]; truncated: boolean; total?: number; nextOffset?: number } {
  const items: Item[] = [];
  let room = pageBytesOf(context);
  let total = 0;
  for (const item of all) {
    if (total++ < offset || room < 0 || items.length >= Math.min(limit, limits.listedEntries)) continue;
    room -= jsonBytes(item) + 1;
    if (room >= 0 || items.length === 0) items.push(item);
  }
  const nextOffset = offset + items.length < total ? offset + items.length : undefined;
  const truncated = isClipped || nextOffset !== undefined;
  return { items, truncated, total: isClipped ? undefined : total, nextOffset };
}

export async function pageOfEntries(
  payload: FilesPayloadOf<'list'>,
  output: Output,
  context: ChannelContext,
): Promise<JsonObject> {
  const { text, isClipped } = await readListing(output);
  const entries = [...text.matchAll(/([0-9a-f]+) (\d+) \.\/([^/]*)\/\n/g)]
    .map(([, mode, bytes, name = '']) => ({ name, ...describeEntry(mode, bytes) }))
    .sort((a, b) => (a.name < b.name ? -1 : 1));
  const { items, ...page } = pageOf(entries, payload, isClipped, context);
  return { entries: items, ...page };
}

/** Keeps the whole lines that fit in a page. Only a line that is longer than a page is cut. */
export async function pageOfLines(
  { startLine = 1, endLine = Number.POSITIVE_INFINITY }: FilesPayloadOf<'read'>,
  totalLines: number,
  output: Output,
  context: ChannelContext,
): Promise<JsonObject> {
  const pageBytes = pageBytesOf(context);
  const start = String(await readRange(output, 0, Math.min(await sizeOf(output), pageBytes)));
  let [text, room, nextLine] = ['', pageBytes, startLine];
  // A line that `start` ends in the middle of never fits: with the quotes, `start` is larger than a page.
  for (const [line] of start.matchAll(/[^\n]*\n|[^\n]+/g)) {
    if (jsonBytes(line) > room) break;
    room -= jsonBytes(line) - '""'.length;
    text += line;
    nextLine++;
  }
  const isLineCut = text === '' && start !== '';
  if (isLineCut) {
    // A character takes at most six bytes in JSON.
    text = start.slice(0, pageBytes / 6 - CUT_MARK.length).toWellFormed() + CUT_MARK;
    nextLine++;
  }
  const hasMore = nextLine <= Math.min(endLine, totalLines);
  return {
    text,
    totalLines,
    truncated: hasMore || isLineCut,
    nextLine: hasMore ? nextLine : undefined,
    isLineCut: isLineCut || undefined,
  };
}
