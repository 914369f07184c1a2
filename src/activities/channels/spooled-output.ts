import { statSync } from 'node:fs';
import { open } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { MiB } from '../../shared/limits.js';
import { type StreamName, type StreamResult, streamNames } from '../../shared/observation.js';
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

/** The whole output if it is short, else its head and tail, cut between characters. */
export async function previewOf(
  attached: Attached,
  stream: StreamName,
  { previewBytes, output }: ChannelContext,
): Promise<StreamResult> {
  const file = attached.outputFile(stream);
  const bytes = sizeOf(file);
  const uri = bytes > 0 ? output?.uri(stream) : undefined;
  if (bytes <= previewBytes) {
    return { text: (await readRange(file, 0, bytes)).toString(), bytes, truncated: false, uri };
  }
  const half = Math.floor(previewBytes / 2);
  const head = (await readRange(file, 0, half)).toString().replace(/\ufffd$/, '');
  const tail = (await readRange(file, bytes - half, half)).toString().replace(/^\ufffd{1,3}/, '');
  return { text: head + CUT_MARK + tail, bytes, truncated: true, uri };
}

/** Publishes new output until `until` aborts, and then once more. */
export async function publishOutput(
  attached: Attached,
  { publish }: NonNullable<ChannelContext['output']>,
  until: AbortSignal,
): Promise<void> {
  const published = { stdout: 0, stderr: 0 };
  for (let pauseMs = PUBLISH_EVERY_MS, last = false; !last; ) {
    await sleep(pauseMs, undefined, { signal: until }).catch(() => {});
    last = until.aborted;
    pauseMs = PUBLISH_EVERY_MS;
    for (const stream of streamNames) {
      const file = attached.outputFile(stream);
      const size = sizeOf(file);
      const offset = Math.max(published[stream], size - PUBLISH_AT_MOST_BYTES);
      if (offset > published[stream]) pauseMs = PUBLISH_FLOOD_EVERY_MS;
      if (size > offset) await publish(stream, offset, await readRange(file, offset, size - offset));
      published[stream] = size;
    }
  }
}
