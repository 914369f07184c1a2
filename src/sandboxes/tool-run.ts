import type { Readable } from 'node:stream';
import { oneLine } from '../shared/text.js';

const KEPT_CHARACTERS = 4000;

/** Turns a tool's exit into the `finished` of a ToolRun. An error of its input outranks its own. */
export function watchTool(
  exitCode: Promise<number | null>,
  stderr: Readable,
  input: { source?: Readable; sink: NodeJS.WritableStream },
): Promise<void> {
  let complaint = '';
  let inputError: unknown;
  stderr.on('data', (chunk) => {
    complaint = (complaint + chunk).slice(0, KEPT_CHARACTERS);
  });
  // A tool may stop reading early; its exit code tells whether that is a failure.
  input.sink.on('error', () => {});
  input.source?.on('error', (error) => {
    inputError = error;
    input.sink.end();
  });
  if (input.source) input.source.pipe(input.sink);
  else input.sink.end();

  const finished = exitCode.then((code) => {
    input.source?.destroy();
    if (inputError) throw inputError;
    if (code !== 0) throw new Error(oneLine(complaint, 600) || `exit code ${code}`);
  });
  // The caller reads stdout first, and may fail before it gets to this.
  finished.catch(() => {});
  return finished;
}
