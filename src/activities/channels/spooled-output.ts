import { createReadStream, createWriteStream, statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { MiB } from '../../shared/limits.js';
import { type StreamName, type StreamResult, streamNames } from '../../shared/observation.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import { MaskingStream, SILENCE_MS } from '../../shared/secrets/masking-stream.js';
import { CUT_MARK } from '../../shared/text.js';
import type { Attached } from '../sandboxes/provider.js';
import type { ChannelContext } from './channel.js';

const PUBLISH_EVERY_MS = 50;
const PUBLISH_AT_MOST_BYTES = MiB;
/** A flood is sampled slowly, to spare the ledger. Readers fill the gaps from the artifact. */
const PUBLISH_FLOOD_EVERY_MS = 1000;

export function sizeOf(file: string): number {
  return statSync(file, { throwIfNoEntry: false })?.size ?? 0;
}

/** For a program of ours, which says little. */
export async function beginningOf(file: string): Promise<string> {
  return String(await readRange(file, 0, Math.min(sizeOf(file), 65_536)));
}

export async function readRange(file: string, position: number, length: number): Promise<Buffer> {
  if (length === 0) return Buffer.alloc(0);
  const handle = await open(file);
  try {
    const { buffer, bytesRead } = await handle.read({ buffer: Buffer.allocUnsafe(length), position });
    return buffer.subarray(0, bytesRead);
  } finally {
    await handle.close();
  }
}

type Outputs = Pick<Attached, 'outputFile'>;

/** The whole file if it is short, else its head and tail, cut between characters. */
export async function previewOfFile(file: string, previewBytes: number): Promise<StreamResult> {
  const bytes = sizeOf(file);
  if (bytes <= previewBytes)
    return { text: (await readRange(file, 0, bytes)).toString(), bytes, truncated: false };
  const half = Math.floor(previewBytes / 2);
  const head = (await readRange(file, 0, half)).toString().replace(/\ufffd$/, '');
  const tail = (await readRange(file, bytes - half, half)).toString().replace(/^\ufffd{1,3}/, '');
  return { text: head + CUT_MARK + tail, bytes, truncated: true };
}

export async function previewOf(
  attached: Outputs,
  stream: StreamName,
  { previewBytes, output }: ChannelContext,
): Promise<StreamResult> {
  const preview = await previewOfFile(attached.outputFile(stream), previewBytes);
  return { ...preview, uri: preview.bytes > 0 ? output?.uri(stream) : undefined };
}

/** Masks secrets in an ended process's output, in place, before anything quotes or saves it. */
export async function maskOutput(attached: Outputs, known: KnownSecrets): Promise<void> {
  if (known.isEmpty) return;
  for (const file of streamNames.map(attached.outputFile).filter((path) => sizeOf(path) > 0)) {
    const masking = new MaskingStream(known, { isLive: false });
    // The writer stays behind the reader.
    await pipeline(
      createReadStream(file, { highWaterMark: MiB }),
      masking,
      createWriteStream(file, { flags: 'r+' }),
    );
  }
}

/** Publishes new output until `until` aborts, and then once more. */
export async function publishOutput(
  attached: Outputs,
  { publish }: Pick<NonNullable<ChannelContext['output']>, 'publish'>,
  known: KnownSecrets,
  until: AbortSignal,
  silenceMs = SILENCE_MS,
): Promise<void> {
  const tails = streamNames.map((stream) => ({ stream, published: 0, size: 0, grewAt: 0 }));
  for (let pauseMs = PUBLISH_EVERY_MS, last = false; !last; ) {
    await sleep(pauseMs, undefined, { signal: until }).catch(() => {});
    last = until.aborted;
    pauseMs = PUBLISH_EVERY_MS;
    for (const tail of tails) {
      const file = attached.outputFile(tail.stream);
      const size = sizeOf(file);
      if (size > tail.size) Object.assign(tail, { size, grewAt: Date.now() });
      const offset = Math.max(tail.published, size - PUBLISH_AT_MOST_BYTES);
      if (offset > tail.published) pauseMs = PUBLISH_FLOOD_EVERY_MS;
      if (size <= offset) continue;
      const start = Math.max(0, offset - known.margin);
      const bytes = await readRange(file, start, size - start);
      const end = last || Date.now() - tail.grewAt >= silenceMs ? size : size - known.undecided(bytes);
      if (end <= offset) continue;
      await publish(tail.stream, offset, known.mask(bytes).subarray(offset - start, end - start));
      tail.published = end;
    }
  }
}
