import { createWriteStream } from 'node:fs';
import type { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { maskedFlagOf, type Outputs, previewOutput, sizeOf } from '../../sandboxes/output/output.js';
import { OutputFile } from '../../sandboxes/output/output-file.js';
import { type StreamName, type StreamResult, streamNames } from '../../shared/observation.js';
import { TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { MaskingStream } from '../../shared/secrets/masking-stream.js';
import type { Offsets } from '../../stores/ledger/operations/live-output.js';
import type { ChannelContext } from '../channel.js';
import { describeSpooled } from './remote/answers.js';

/**
 * Opens a stream at an offset. `masked` means that secrets were already masked in it, as happens when a
 * process ends.
 */
export type OpenOutput = (stream: StreamName, start: number) => Promise<{ content: Readable; masked?: true }>;

export const START: Offsets = { stdout: 0, stderr: 0 };

export const sizesOf = async (outputs: Outputs): Promise<Offsets> => ({
  stdout: await sizeOf(outputs.output('stdout')),
  stderr: await sizeOf(outputs.output('stderr')),
});

export const outputOf =
  (outputs: Outputs): OpenOutput =>
  async (stream, start) => {
    const output = outputs.output(stream);
    return { ...maskedFlagOf(await output.stat()), content: await output.read({ start }) };
  };

/**
 * Copies a byte range of each output stream to the spool, masking secrets. Returns previews and the paths to
 * save.
 */
export async function spoolRanges(
  open: OpenOutput,
  from: Offsets,
  to: Offsets,
  context: ChannelContext,
): Promise<{ streams: Record<StreamName, StreamResult>; answers: string[] }> {
  const answers: string[] = [];
  const streams = {} as Record<StreamName, StreamResult>;
  for (const stream of streamNames) {
    const file = await context.spoolFile(`${context.attempt}/${stream}`);
    // Read a margin around the range, because a secret may straddle either end.
    const known = new TrackedSecrets(context.known);
    const { margin } = known;
    let isMasked = false;
    const start = Math.max(0, from[stream] - margin);
    if (to[stream] > from[stream]) {
      const source = await open(stream, start);
      await pipeline(
        slice(source.content, 0, to[stream] + margin - start),
        new MaskingStream(known, { isLive: false }),
        async function* (masked: AsyncIterable<Buffer>) {
          const range = slice(masked, from[stream] - start, to[stream] - start, { readsToEnd: true });
          for await (const part of range) {
            // Set `masked` only if the range itself has a `*`, and not for a secret that lies wholly in the
            // margin.
            isMasked ||= (known.hasMasked || source.masked === true) && part.includes('*');
            yield part;
          }
        },
        createWriteStream(file, { mode: 0o600, flush: true }),
      );
    }
    const { uri, paths } = describeSpooled(context, stream, file);
    streams[stream] = {
      ...(await previewOutput(new OutputFile(file), context.previewBytes)),
      uri,
      masked: isMasked || undefined,
    };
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
