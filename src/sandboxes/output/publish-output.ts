import { setTimeout as sleep } from 'node:timers/promises';
import { MiB } from '../../shared/limits.js';
import { type StreamName, streamNames } from '../../shared/observation.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import { SILENCE_MS } from '../../shared/secrets/masking-stream.js';
import { type Outputs, readRange, sizeOf } from './output.js';

const PUBLISH_EVERY_MS = 50;
const MAX_PUBLISHED_BYTES = MiB;
/**
 * When output grows faster than it is published, only its newest bytes are published, at this interval, to
 * limit writes to the ledger. Readers get the skipped bytes from the saved artifact.
 */
const PUBLISH_FLOOD_EVERY_MS = 1000;

interface Publisher {
  publish(stream: StreamName, offset: number, bytes: Buffer): Promise<void>;
}

/**
 * Publishes new output for live readers, with secrets masked, until `until` aborts, and then once more. Bytes
 * that may be the start of a secret are held back until the stream has been silent for `silenceMs`. If
 * `silenceMs` is 0, nothing is held back.
 */
export async function publishOutput(
  outputs: Outputs,
  { publish }: Publisher,
  known: KnownSecrets,
  until: AbortSignal,
  silenceMs = SILENCE_MS,
): Promise<void> {
  const tails = streamNames.map((stream) => ({ stream, published: 0, size: 0, grewAt: 0 }));
  const whileQuiet = outputs.watch?.(until);
  for (let pauseMs = PUBLISH_EVERY_MS, last = false, isCaughtUp = false; !last; ) {
    await Promise.all([
      sleep(pauseMs, undefined, { signal: until }).catch(() => {}),
      isCaughtUp && whileQuiet?.(),
    ]);
    last = until.aborted;
    pauseMs = PUBLISH_EVERY_MS;
    for (const tail of tails) {
      const output = outputs.output(tail.stream);
      const size = await sizeOf(output);
      if (size > tail.size) Object.assign(tail, { size, grewAt: Date.now() });
      const offset = Math.max(tail.published, size - MAX_PUBLISHED_BYTES);
      if (offset > tail.published) pauseMs = PUBLISH_FLOOD_EVERY_MS;
      if (size <= offset) continue;
      const start = Math.max(0, offset - known.margin);
      const bytes = await readRange(output, start, size - start);
      const isSilent = Date.now() - tail.grewAt >= silenceMs;
      const held = isSilent ? known.unfinishedToken(bytes) : known.undecided(bytes);
      const end = last || silenceMs === 0 ? size : size - held;
      if (end <= offset) continue;
      await publish(tail.stream, offset, known.mask(bytes).subarray(offset - start, end - start));
      tail.published = end;
    }
    isCaughtUp = tails.every(({ published, size }) => published >= size);
  }
}
