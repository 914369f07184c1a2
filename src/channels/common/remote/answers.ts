import { createReadStream, statSync } from 'node:fs';
import { pipeline } from 'node:stream';
import { readRange } from '../../../sandboxes/output/output.js';
import { OutputFile } from '../../../sandboxes/output/output-file.js';
import { decoderFor } from '../../../shared/network/media-type.js';
import { MaskingStream } from '../../../shared/secrets/masking-stream.js';
import type { ChannelContext } from '../../channel.js';
import { spoolAnswer } from './spool-answer.js';

export interface SpooledFile {
  file: string;
  bytes: number;
  /** Absent for an empty file, and for a probe. */
  uri?: string;
  /** The spool paths to list in the outcome's `answers`. */
  paths: string[];
}

/** Writes a target's answer to the spool, with secrets masked. */
export async function spoolMasked(
  context: ChannelContext,
  name: string,
  content: AsyncIterable<Buffer | string>,
): Promise<SpooledFile & { isMasked: boolean }> {
  let isMasked = false;
  const onFound = (): void => {
    isMasked = true;
  };
  const masking = new MaskingStream(context.known, { isLive: false, onFound });
  // The callback is empty because an error in either stream also reaches the reader of `masked`.
  const masked = pipeline(content, masking, () => {});
  const file = await spoolAnswer(context, name, masked).finally(() => masked.destroy());
  return { ...describeSpooled(context, name, file), isMasked };
}

/** Spools a copy of an HTTP body in UTF-8, and masks that too. Undefined if the body is UTF-8 already. */
export async function spoolDecoded(
  context: ChannelContext,
  { file, bytes }: SpooledFile,
  contentType: string | undefined,
): Promise<(SpooledFile & { isMasked: boolean }) | undefined> {
  const decoder = decoderFor(contentType, await readRange(new OutputFile(file), 0, Math.min(bytes, 3)));
  if (decoder.encoding === 'utf-8') return undefined;
  async function* decoded(): AsyncGenerator<string> {
    for await (const chunk of createReadStream(file)) yield decoder.decode(chunk, { stream: true });
    yield decoder.decode();
  }
  return spoolMasked(context, 'body.txt', decoded());
}

/** The size of a file in the spool, and the URI that it will have once `persist` has stored it. */
export function describeSpooled(
  { attempt, output }: ChannelContext,
  name: string,
  file: string,
): SpooledFile {
  const path = `${attempt}/${name}`;
  const bytes = statSync(file, { throwIfNoEntry: false })?.size ?? 0;
  const uri = bytes > 0 ? output?.uri(path) : undefined;
  return { file, bytes, uri, paths: uri ? [path] : [] };
}

/** Parses a Retry-After header, which holds seconds or a date. */
export function retryAfterMsOf(header: unknown): number | undefined {
  if (typeof header !== 'string') return undefined;
  const delayMs = /^\d{1,9}(\.\d+)?$/.test(header) ? 1000 * Number(header) : Date.parse(header) - Date.now();
  return Number.isNaN(delayMs) ? undefined : Math.max(0, delayMs);
}
