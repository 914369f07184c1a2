import { writableRoot } from '../../client/adapters/local-folder/destination.js';
import { changesOf } from '../../client/changes.js';
import type { WritClient } from '../../client/client.js';
import { hasCode } from '../../shared/errors.js';
import type { Observation } from '../../shared/observation.js';
import { countOf } from '../../shared/text.js';
import { connect } from '../connect.js';
import { Baseline, baselineIdOf, startingBaseline } from '../copy/baseline.js';
import { FolderWriter } from '../copy/folder-writer.js';
import { checkArtifacts, saveArtifacts } from '../copy/save-artifacts.js';
import { assertFolder, uploadWorkspace } from '../copy/upload-folder.js';
import { submitInteractively } from '../interactive.js';
import { printLines } from '../print.js';
import { withProgress } from '../progress.js';
import { checkDraft } from '../request-file.js';
import { exitCodeOf, reportUnusualEnd, terminalSink } from '../run-output.js';
import { isInteractive, type RunOptions, runRequest } from '../run-request.js';
import { submitAndStream } from '../submit-and-wait.js';

export async function run(words: string[], options: RunOptions): Promise<number> {
  // Validate the flags before anything is started or copied.
  checkDraft(runRequest(words, options), options);
  if (options.from !== undefined) assertFolder(options.from);
  if (options.from !== undefined && options.apply) writableRoot(options.from);
  if (options.out !== undefined) writableRoot(options.out);
  const client = await connect(options, { startIfDown: true });

  const { observation, sent } = await withProgress(async (progress) => {
    const stdin = options.stdin && !isInteractive(options) ? await client.upload(process.stdin) : undefined;
    const { workspace, sent } = await uploadWorkspace(client, options, progress);
    progress.clear();
    const request = runRequest(words, options, { stdin, workspace });
    const submit = isInteractive(options) ? submitInteractively : submitAndStream;
    return { observation: await submit(client, request, terminalSink(progress)), sent };
  });

  await reportUnusualEnd(observation);
  const { status } = observation;
  const isDelivered =
    !options.collect || status === 'rejected' || (await deliverFiles(client, observation, options, sent));
  if (options.from !== undefined && !options.apply && process.stderr.isTTY)
    await mentionChanges(client, observation);
  const applyCode = options.apply ? await applyIfSucceeded(client, observation, options) : 0;
  return exitCodeOf(observation) || (isDelivered ? applyCode : 1);
}

/** Tells a person that the command changed files, and how to get them. */
async function mentionChanges(client: WritClient, { operationId }: Observation): Promise<void> {
  const changes = await changesOf(client, { operationId }).catch((error) => {
    if (!hasCode(error, 'changes_unavailable', 'not_found')) throw error;
  });
  if (!changes?.files.length) return;
  const commands = `\`writ diff ${operationId}\` shows that, and \`writ apply ${operationId}\` merges it here`;
  await printLines(
    [`writ: ${countOf(changes.files.length, 'file')} changed in the sandbox. ${commands}.`],
    'stderr',
  );
}

/** For `--apply`. Returns 1 for a conflict. */
async function applyIfSucceeded(
  client: WritClient,
  { operationId, status, error }: Observation,
  { env, from }: RunOptions,
): Promise<number> {
  if (!error) return (await import('./apply.js')).applyAndReport(client, { operationId }, from);
  if (status !== 'rejected')
    await printLines(
      [`writ: nothing was applied. \`writ diff ${env ?? operationId}\` shows what was changed.`],
      'stderr',
    );
  return 0;
}

/** Writes the collected files to `--out`, if given. Returns false if any file is unavailable to the user. */
async function deliverFiles(
  client: WritClient,
  { operationId, warnings }: Observation,
  { out, env, template, snapshot, force }: RunOptions,
  sent: Baseline,
): Promise<boolean> {
  const record = await client.record(operationId);
  const isAllStored = !record.skippedArtifacts.some(({ reason }) => reason === 'too_large');
  if (out === undefined) return (await checkArtifacts(client, record, { warnings })) && isAllStored;

  const baselineId = env && baselineIdOf(await client.environment(env));
  const baseline = baselineId ? Baseline.load(baselineId) : await startingBaseline(client, operationId, sent);
  const mayBeStale = (env ?? template ?? snapshot) !== undefined;
  const writer = new FolderWriter(out, { force, baseline, mayBeStale, savedAt: record.finishedAt });
  const isSaved = await saveArtifacts(client, record, writer, { warnings });
  if (baselineId) await baseline.saveChanges(baselineId);
  return isSaved && isAllStored;
}
