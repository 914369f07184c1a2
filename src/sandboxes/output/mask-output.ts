import { Writable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { streamNames } from '../../shared/observation.js';
import { type KnownSecrets, TrackedSecrets } from '../../shared/secrets/known-secrets.js';
import { MaskingStream } from '../../shared/secrets/masking-stream.js';
import { type Output, type Outputs, sizeOf } from './output.js';

/** Masks secrets in an ended process's output, in place, before anything quotes or saves that output. */
export async function maskOutput(outputs: Outputs, known: KnownSecrets): Promise<void> {
  if (known.isEmpty) return;
  for (const stream of streamNames) {
    const output = outputs.output(stream);
    if ((await sizeOf(output)) === 0 || !(await holdsSecret(output, known))) continue;
    await pipeline(
      await output.read({ start: 0 }),
      new MaskingStream(known, { isLive: false }),
      (masked: AsyncIterable<Buffer>) => output.overwrite(masked),
    );
  }
}

async function holdsSecret(output: Output, known: KnownSecrets): Promise<boolean> {
  const tracked = new TrackedSecrets(known);
  await pipeline(
    await output.read({ start: 0 }),
    new MaskingStream(tracked, { isLive: false }),
    new Writable({ write: (_chunk, _encoding, done) => done() }),
  );
  return tracked.hasMasked;
}
