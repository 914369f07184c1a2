import { createReadStream, createWriteStream } from 'node:fs';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { type StreamName, type StreamResult, streamNames } from '../../shared/observation.js';
import { MaskingStream } from '../../shared/secrets/masking-stream.js';
import type { Offsets } from '../../stores/ledger/live-output.js';
import type { Attached } from '../sandboxes/provider.js';
import type { ChannelContext } from './channel.js';
import { keptAs } from './remote/answers.js';
import { previewOfFile, sizeOf } from './spooled-output.js';

export type OpenOutput = (stream: StreamName, start: number) => Promise<Readable>;

export const START: Offsets = { stdout: 0, stderr: 0 };

export const sizesOf = ({ outputFile }: Attached): Offsets => ({
  stdout: sizeOf(outputFile('stdout')),
  stderr: sizeOf(outputFile('stderr')),
});

export const outputOf =
  ({ outputFile }: Attached): OpenOutput =>
  async (stream, start) =>
    createReadStream(outputFile(stream), { start });

/** Copies part of the output of a process that goes on, with secrets masked, to be quoted and saved. */
export async function keepRanges(
  open: OpenOutput,
  from: Offsets,
  to: Offsets,
  context: ChannelContext,
): Promise<{ streams: Record<StreamName, StreamResult>; answers: string[] }> {
  const answers: string[] = [];
  const streams = {} as Record<StreamName, StreamResult>;
  for (const stream of streamNames) {
    const file = await context.spoolFile(`${context.attempt}/${stream}`);
    // A secret may lie across either end.
    const { margin } = context.known;
    const start = Math.max(0, from[stream] - margin);
    if (to[stream] > from[stream]) {
      await pipeline(
        slice(await open(stream, start), 0, to[stream] + margin - start),
        new MaskingStream(context.known, { isLive: false }),
        (masked: AsyncIterable<Buffer>) =>
          slice(masked, from[stream] - start, to[stream] - start, { readsToEnd: true }),
        createWriteStream(file, { mode: 0o600, flush: true }),
      );
    }
    const { uri, paths } = keptAs(context, stream, file);
    streams[stream] = { ...(await previewOfFile(file, context.previewBytes)), uri };
    answers.push(...paths);
  }
  return { streams, answers };
}

async function* slice(
  source: AsyncIterable<Buffer>,
  start: number,
  end: number,
  { readsToEnd = false } = {},
): AsyncGenerator<Buffer> {
  let at = 0;
  for await (const chunk of source) {
    const part = chunk.subarray(Math.max(0, start - at), Math.max(0, end - at));
    if (part.length > 0) yield part;
    at += chunk.length;
    if (at >= end && !readsToEnd) return;
  }
}
