import { isObject } from '../shared/json.js';
import { mayPrintMore, type Observation, type StreamName, streamNames } from '../shared/observation.js';
import { bytesOfBase64 } from '../shared/text.js';
import type { WritClient } from './client.js';

export interface OutputSink {
  write(stream: StreamName, bytes: Uint8Array): Promise<void>;
  /**
   * Called with the number of bytes missed, when output came faster than the gateway's live buffer could keep
   * it. If this is defined, output continues after the gap. If not, output pauses until the action ends, and
   * then continues with nothing lost.
   */
  skip?(stream: StreamName, bytes: number): void;
  onRunning?(observation: Observation): void;
  /** Whether to keep following the operation's background process. Defaults to false. */
  background?: boolean;
}

/**
 * Writes an operation's output to `sink` until the operation ends, and returns its Observation. If `follow`
 * is false, writes only the output so far.
 */
export async function followOutput(
  client: WritClient,
  id: string,
  sink: OutputSink,
  follow = true,
): Promise<Observation> {
  const written = { stdout: 0, stderr: 0 };
  const seen = { stdout: 0, stderr: 0 };
  for (;;) {
    const { chunks, observation } = await client.output(id, seen, follow ? '20s' : '0', sink.background);
    const isOver = !mayPrintMore(observation, sink.background ?? false);
    for (const { stream, offset, base64 } of chunks) {
      const bytes = bytesOfBase64(base64);
      seen[stream] = Math.max(seen[stream], offset + bytes.length);
      if (offset > written[stream]) {
        if (!sink.skip || isOver) continue;
        sink.skip(stream, offset - written[stream]);
        written[stream] = offset;
      }
      await sink.write(stream, bytes.subarray(written[stream] - offset));
      written[stream] = seen[stream];
    }
    if (isOver) await writeRest(client, observation, written, sink);
    if (isOver || !follow) return observation;
    sink.onRunning?.(observation);
  }
}

/** Writes the output that was not delivered live, by reading it from the saved artifacts. */
async function writeRest(
  client: WritClient,
  { result, background }: Observation,
  written: Record<StreamName, number>,
  sink: OutputSink,
): Promise<void> {
  for (const stream of streamNames) {
    const saved = (sink.background && background?.[stream]) || result?.[stream];
    if (!isObject(saved) || typeof saved.uri !== 'string' || Number(saved.bytes) <= written[stream]) continue;
    const { content } = await client.download(saved.uri, written[stream]);
    for await (const bytes of content) await sink.write(stream, bytes);
  }
}
