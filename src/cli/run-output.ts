import type { OutputSink } from '../client/follow-output.js';
import type { Observation } from '../shared/observation.js';
import { exitCodes } from './exit-codes.js';
import { describe, printLines, reportSkip, write } from './print.js';
import type { Progress } from './progress.js';

/** Writes a command's output to this process's own streams, and shows progress while the command is silent. */
export function terminalSink(progress: Progress): OutputSink {
  let isMidLine = false;
  return {
    write(stream, bytes) {
      progress.clear();
      isMidLine = bytes.at(-1) !== 0x0a;
      return write(stream, bytes);
    },
    // On a terminal, skip ahead when output comes too fast to follow. A pipe gets every byte.
    skip: process.stdout.isTTY && process.stderr.isTTY ? reportSkip : undefined,
    onRunning(observation) {
      const isQuiet = isMidLine || (observation.phase === 'execute' && !observation.progress);
      if (isQuiet) progress.clear();
      else progress.showOperation(observation);
    },
  };
}

/** The exit code of `writ run` and `writ agent`: the command's own, or one that says why Writ stopped or failed it. */
export function exitCodeOf({ error, result }: Observation): number {
  switch (error?.code) {
    case undefined:
      return 0;
    case 'exit_nonzero':
      return Number(result?.exitCode);
    case 'evidence_failed':
    case 'evidence_unavailable':
    case 'artifact_limit':
      return 1;
    case 'timeout':
      return exitCodes.timeout;
    case 'cancelled':
      return exitCodes.interrupted;
    case 'out_of_memory':
    case 'process_limit':
    case 'disk_full':
    case 'output_limit':
      return Number(result?.exitCode) || exitCodes.killed;
    default:
      return exitCodes.couldNotRun;
  }
}

/** Describes how a command ended, on stderr. Prints nothing for an ordinary exit, whatever its code. */
export async function reportUnusualEnd(observation: Observation): Promise<void> {
  const { error, evidence, artifacts, skippedArtifacts, blocked, warnings } = observation;
  const isOrdinaryExit =
    (!error || error.code === 'exit_nonzero') &&
    evidence.length + artifacts.length + blocked.length === 0 &&
    !warnings &&
    !observation.background &&
    !skippedArtifacts;
  if (!isOrdinaryExit) await printLines([`writ: ${describe(observation).join('\n')}`], 'stderr');
}
