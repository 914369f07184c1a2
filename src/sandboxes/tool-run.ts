import type { ChildProcess } from 'node:child_process';
import { once } from 'node:events';
import type { Readable } from 'node:stream';
import type { ToolEnd, ToolJob } from '../guest/protocol/messages.js';
import { WritError } from '../shared/errors.js';
import { MiB } from '../shared/limits.js';
import { oneLine } from '../shared/text.js';

const KEPT_CHARACTERS = 4000;
/** Enough for the names of a few million files. */
const MAX_PRINTED_BYTES = 256 * MiB;

/** A tool: a short helper script that Writ itself runs in a sandbox, such as one that packs the workspace. */
export interface ToolSpec {
  /** A POSIX script, run in the workspace with the provider's utilities. */
  script: string;
  args?: string[];
  stdin?: Readable;
  /** Lets the script read files whatever their permissions, so that a workload cannot hide them. */
  overridePermissions?: boolean;
  /** Needed with `overridePermissions`, unless the script only reads files and prints no modes. */
  job?: ToolJob;
  /**
   * Runs the script even if some of the sandbox's disk writes were lost. Without this, the run then fails
   * with `sandbox_lost`.
   */
  acceptsDamage?: boolean;
}

export interface ToolRun {
  stdout: Readable;
  /** Rejects with the script's stderr when the script fails. */
  finished: Promise<void>;
  /** Whether the script runs as the sandbox's root, and so must start none of an image's programs. */
  isRoot: boolean;
}

/** Runs Writ's helper scripts in one sandbox. */
export type ToolRunner = (spec: ToolSpec) => Promise<ToolRun>;

/** Waits for a script that runs as a child of the worker. */
export async function endOfChild(child: ChildProcess): Promise<ToolEnd> {
  let errorText = '';
  child.stderr?.on('data', (chunk) => {
    errorText = (errorText + chunk).slice(0, KEPT_CHARACTERS);
  });
  const [exitCode] = await once(child, 'close');
  return { exitCode, errorText };
}

/**
 * Pipes a script's input to it, and returns the promise for `ToolRun.finished`. If both the input stream and
 * the script fail, the input's error is the one reported.
 */
export function watchTool(
  ended: Promise<ToolEnd>,
  input: { source?: Readable; sink: NodeJS.WritableStream },
): Promise<void> {
  let inputError: unknown;
  // A tool may stop reading early; its exit code tells whether that is a failure.
  input.sink.on('error', () => {});
  input.source?.on('error', (error) => {
    inputError = error;
    input.sink.end();
  });
  if (input.source) input.source.pipe(input.sink);
  else input.sink.end();

  const finished = ended
    .finally(() => input.source?.destroy())
    .then(({ exitCode, errorText }) => {
      if (inputError) throw inputError;
      if (exitCode !== 0) throw new Error(oneLine(errorText, 600) || `exit code ${exitCode}`);
    });
  // Avoid an unhandled rejection: the caller reads stdout first, and may fail before it awaits `finished`.
  finished.catch(() => {});
  return finished;
}

/**
 * Reads a script's output into memory. The worker enforces the size limit,
 * since a sandbox may not run the script that it was given.
 */
export async function printedBy(stdout: Readable): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of stdout) {
    bytes += chunk.length;
    if (bytes > MAX_PRINTED_BYTES)
      throw new WritError(
        'output_limit',
        `Reading the sandbox's files gave over ${MAX_PRINTED_BYTES / MiB} MiB of text. Keep fewer files in the workspace.`,
      );
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}
