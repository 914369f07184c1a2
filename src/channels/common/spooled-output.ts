import { createReadStream, createWriteStream, existsSync, statSync } from 'node:fs';
import { open, writeFile } from 'node:fs/promises';
import { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Attached } from '../../sandboxes/provider.js';
import { MiB } from '../../shared/limits.js';
import { type StreamName, type StreamResult, streamNames } from '../../shared/observation.js';
import { type KnownSecrets, TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { MaskingStream, SILENCE_MS } from '../../shared/secrets/masking-stream.js';
import { CUT_MARK } from '../../shared/text.js';
import type { ChannelContext } from '../channel.js';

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

/** A file that is masked in place no longer shows that it held a secret, so a marker beside it says so. */
const markerOf = (file: string): string => `${file}.masked`;

export function maskedFlagOf(file: string): Pick<StreamResult, 'masked'> {
  return existsSync(markerOf(file)) ? { masked: true } : {};
}

/** The whole file if it is short, else its head and tail, cut between characters. */
export async function previewOfFile(file: string, previewBytes: number): Promise<StreamResult> {
  const bytes = sizeOf(file);
  if (bytes <= previewBytes)
    return {
      text: (await readRange(file, 0, bytes)).toString(),
      bytes,
      truncated: false,
      ...maskedFlagOf(file),
    };
  const half = Math.floor(previewBytes / 2);
  const head = (await readRange(file, 0, half)).toString().replace(/\ufffd$/, '');
  const tail = (await readRange(file, bytes - half, half)).toString().replace(/^\ufffd{1,3}/, '');
  return { text: head + CUT_MARK + tail, bytes, truncated: true, ...maskedFlagOf(file) };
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
    if (!(await holdsSecret(file, known))) continue;
    await writeFile(markerOf(file), '', { mode: 0o600, flush: true });
    const masking = new MaskingStream(known, { isLive: false });
    // The writer stays behind the reader.
    await pipeline(
      createReadStream(file, { highWaterMark: MiB }),
      masking,
      createWriteStream(file, { flags: 'r+' }),
    );
  }
}

async function holdsSecret(file: string, known: KnownSecrets): Promise<boolean> {
  const tracked = new TrackedSecrets(known);
  await pipeline(
    createReadStream(file, { highWaterMark: MiB }),
    new MaskingStream(tracked, { isLive: false }),
    new Writable({ write: (_chunk, _encoding, done) => done() }),
  );
  return tracked.hasMasked;
}

/** Publishes new output until `until` aborts, and then once more. With a `silenceMs` of 0, no byte waits. */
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
      const isSilent = Date.now() - tail.grewAt >= silenceMs;
      const held = isSilent ? known.unfinishedToken(bytes) : known.undecided(bytes);
      const end = last || silenceMs === 0 ? size : size - held;
      if (end <= offset) continue;
      await publish(tail.stream, offset, known.mask(bytes).subarray(offset - start, end - start));
      tail.published = end;
    }
  }
}
