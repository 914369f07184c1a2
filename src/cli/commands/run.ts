import type { WritClient } from '../../client/client.js';
import type { OutputSink } from '../../client/follow-output.js';
import type { Observation } from '../../shared/observation.js';
import { connect } from '../connect.js';
import { exitCodes } from '../exit-codes.js';
import { operateLive } from '../operate.js';
import { inspectFolder, uploadFolder } from '../pack-folder.js';
import { describe, printLines, reportSkip, write } from '../print.js';
import { type Progress, withProgress } from '../progress.js';
import { checkDraft } from '../request-file.js';
import { type RunOptions, runRequest, type Uploads } from '../run-request.js';
import { saveArtifacts } from '../save-artifacts.js';

export async function run(words: string[], options: RunOptions): Promise<number> {
  // Bad flags are found before anything starts or is copied.
  checkDraft(runRequest(words, options), options);
  if (options.from !== undefined) await inspectFolder(options.from);
  const client = await connect(options, { startIfDown: true });

  const observation = await withProgress(async (progress) => {
    const uploads = await upload(client, options, progress);
    progress.clear();
    return operateLive(client, runRequest(words, options, uploads), terminal(progress));
  });

  const { error, evidence, artifacts, skippedArtifacts, blocked, warnings, status, operationId } =
    observation;
  if (options.out !== undefined && status !== 'rejected')
    await saveArtifacts(client, operationId, options.out);
  // A plain exit, with any code, speaks for itself.
  const isPlain =
    (!error || error.code === 'exit_nonzero') &&
    evidence.length + artifacts.length + blocked.length === 0 &&
    !warnings &&
    !observation.background &&
    !skippedArtifacts;
  if (!isPlain) await printLines([`writ: ${describe(observation).join('\n')}`], 'stderr');
  return exitCodeOf(observation);
}

async function upload(client: WritClient, options: RunOptions, progress: Progress): Promise<Uploads> {
  return {
    stdin: options.stdin ? await client.upload(process.stdin) : undefined,
    archive: await uploadFolder(client, options, progress),
  };
}

function terminal(progress: Progress): OutputSink {
  let isMidLine = false;
  return {
    write(stream, bytes) {
      progress.clear();
      isMidLine = bytes.at(-1) !== 0x0a;
      return write(stream, bytes);
    },
    // A person wants to see it move; a pipe wants every byte.
    skip: process.stdout.isTTY && process.stderr.isTTY ? reportSkip : undefined,
    onRunning(observation) {
      const isQuiet = isMidLine || (observation.phase === 'execute' && !observation.progress);
      if (isQuiet) progress.clear();
      else progress.showOperation(observation);
    },
  };
}

function exitCodeOf({ error, result }: Observation): number {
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
    case 'disk_full':
    case 'output_limit':
      return Number(result?.exitCode) || exitCodes.killed;
    default:
      return exitCodes.couldNotRun;
  }
}
