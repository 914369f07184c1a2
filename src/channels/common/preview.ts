import { type Outputs, previewOutput } from '../../sandboxes/output/output.js';
import type { StreamName, StreamResult } from '../../shared/observation.js';
import type { ChannelContext } from '../channel.js';

/**
 * The part of a process's output that a result quotes, with the URI under which the full output will be
 * saved.
 */
export async function previewOf(
  outputs: Outputs,
  stream: StreamName,
  { previewBytes, output }: ChannelContext,
): Promise<StreamResult> {
  const preview = await previewOutput(outputs.output(stream), previewBytes);
  return { ...preview, uri: preview.bytes > 0 ? output?.uri(stream) : undefined };
}
