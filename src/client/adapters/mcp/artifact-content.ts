import type { CallToolResult } from '@modelcontextprotocol/server';
import { KiB, MiB } from '../../../shared/limits.js';
import type { WritClient } from '../../client.js';
import { joinParts, note } from './plain-text.js';

const PAGE_BYTES = 32 * KiB;
export const MAX_IMAGE_BYTES = 4 * MiB;

/** One page of some bytes, of which `remainingBytes` lie at or after `offset`. */
export function pageResult(
  bytes: Uint8Array,
  offset: number,
  remainingBytes: number,
  mime: string,
): CallToolResult {
  const page = Buffer.from(bytes.subarray(0, PAGE_BYTES));
  // A UTF-8 character that is split by the end of the page is left for the next page.
  const text = new TextDecoder('utf-8', { ignoreBOM: true }).decode(page, {
    stream: remainingBytes > page.length,
  });
  const isText = !/[\0\ufffd]/.test(text);
  const pageBytes = isText ? Buffer.byteLength(text) : page.length;
  const nextOffset = pageBytes < remainingBytes ? offset + pageBytes : undefined;
  const base64 = page.toString('base64');
  const shown = joinParts(
    isText ? text : `${note(`${mime}, as base64`)}\n${base64}`,
    nextOffset !== undefined && note(`${offset + remainingBytes} bytes in all; next: offset ${nextOffset}`),
  );
  return {
    content: [{ type: 'text', text: shown || note('empty') }],
    structuredContent: { ...(isText ? { text } : { base64 }), mime, nextOffset },
  };
}

/** Reads an artifact as a tool's result: an image in full, or one page of anything else. */
export async function readArtifact(client: WritClient, uri: string, offset: number): Promise<CallToolResult> {
  const { mime, bytes: remainingBytes, content } = await client.download(uri, offset);
  const isImage =
    offset === 0 && remainingBytes <= MAX_IMAGE_BYTES && /^image\/(png|jpeg|gif|webp)$/.test(mime);
  const chunks: Uint8Array[] = [];
  let read = 0;
  for await (const chunk of content) {
    chunks.push(chunk);
    read += chunk.length;
    if (!isImage && read >= PAGE_BYTES) break;
  }
  const bytes = Buffer.concat(chunks);
  if (isImage) return { content: [{ type: 'image', mimeType: mime, data: bytes.toString('base64') }] };
  return pageResult(bytes, offset, remainingBytes, mime);
}
