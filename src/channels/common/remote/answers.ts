import { createReadStream } from 'node:fs';
import { pipeline } from 'node:stream';
import { isSafeNumber, parse } from 'lossless-json';
import { findFlaw, type Json, mapStrings } from '../../../shared/json.js';
import { decoderFor } from '../../../shared/network/media-type.js';
import type { KnownSecrets } from '../../../shared/secrets/known-secrets.js';
import { MaskingStream } from '../../../shared/secrets/masking-stream.js';
import type { ChannelContext } from '../../channel.js';
import { readRange, sizeOf } from '../spooled-output.js';
import { spoolAnswer } from './spool-answer.js';

export interface Kept {
  file: string;
  bytes: number;
  /** Absent when it is empty, and for a probe. */
  uri?: string;
  /** For the outcome's `answers`. */
  paths: string[];
}

type Masking = { known: KnownSecrets };

/** Spools what a target sends, with secrets masked. */
export async function keep(
  context: ChannelContext,
  name: string,
  content: AsyncIterable<Buffer | string>,
): Promise<Kept & { isMasked: boolean }> {
  let isMasked = false;
  const onFound = (): void => {
    isMasked = true;
  };
  const masking = new MaskingStream(context.known, { isLive: false, onFound });
  // A failure of either stream reaches the reader through the last one.
  const masked = pipeline(content, masking, () => {});
  const file = await spoolAnswer(context, name, masked).finally(() => masked.destroy());
  return { ...keptAs(context, name, file), isMasked };
}

/** Spools a copy of an HTTP body in UTF-8, and masks that too. Undefined if the body is UTF-8 already. */
export async function keepDecoded(
  context: ChannelContext,
  { file, bytes }: Kept,
  contentType: string | undefined,
): Promise<(Kept & { isMasked: boolean }) | undefined> {
  const decoder = decoderFor(contentType, await readRange(file, 0, Math.min(bytes, 3)));
  if (decoder.encoding === 'utf-8') return undefined;
  async function* decoded(): AsyncGenerator<string> {
    for await (const chunk of createReadStream(file)) yield decoder.decode(chunk, { stream: true });
    yield decoder.decode();
  }
  return keep(context, 'body.txt', decoded());
}

export function keptAs({ attempt, output }: ChannelContext, name: string, file: string): Kept {
  const path = `${attempt}/${name}`;
  const bytes = sizeOf(file);
  const uri = bytes > 0 ? output?.uri(path) : undefined;
  return { file, bytes, uri, paths: uri ? [path] : [] };
}

/**
 * Undefined for what is not JSON, or nests too deep. A number that JavaScript would round stays text,
 * so that an id is never turned into its neighbour's.
 */
export function parseExactly(text: string, { known }: Masking): Json | undefined {
  try {
    const value = parse(text, null, (digits) => (isSafeNumber(digits) ? Number(digits) : digits)) as Json;
    // An escape may have hidden a secret from the search of the text.
    return findFlaw(value) ? undefined : mapStrings(value, (part) => known.maskText(part));
  } catch {
    return undefined;
  }
}

/** An HTTP answer's whole body: parsed if it is JSON, and else text. */
export function parseBody(text: string, type: string | undefined, context: Masking): Json {
  const isJson = type !== undefined && /^[^;]*[/+]json\s*(;|$)/i.test(type);
  const parsed = isJson ? parseExactly(text.replace(/^\ufeff/, ''), context) : undefined;
  return parsed === undefined ? text : parsed;
}

/** Seconds, or a date. */
export function retryAfterMsOf(header: unknown): number | undefined {
  if (typeof header !== 'string') return undefined;
  const delayMs = /^\d{1,9}(\.\d+)?$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now();
  return Number.isNaN(delayMs) ? undefined : Math.max(0, delayMs);
}
