import { existsSync, statSync } from 'node:fs';
import { join, posix } from 'node:path';
import pLimit from 'p-limit';
import { type Artifact, isOnlySuspected } from '../../../shared/artifact.js';
import { hasCode, messageOf, WritError } from '../../../shared/errors.js';
import { globFor, withinWorkspace } from '../../../shared/fields.js';
import { limits } from '../../../shared/limits.js';
import { oneLine } from '../../../shared/text.js';
import type { WritClient } from '../../client.js';
import { resultOf } from '../../execute.js';
import type { Downloaded, DownloadOptions, RunFiles, UploadOptions } from '../../folder-options.js';
import { type DestinationState, hasGitName, inspectDestination, writableRoot } from './destination.js';
import { packFolder } from './pack-folder.js';
import { replaceFile } from './replace-file.js';

// The SDK's `files.upload` and `files.download`, which it loads as `#local-folder`.

const PARALLEL_DOWNLOADS = 8;

export async function uploadFolder(
  client: WritClient,
  run: RunFiles,
  from: string,
  to: string,
  { all, ...options }: UploadOptions,
): Promise<void> {
  if (!statSync(from, { throwIfNoEntry: false })?.isDirectory())
    throw new WritError('invalid_request', `${from} is not a folder. Check the path, or use files.write.`);
  // Keep the sandbox's .git, which may have the only copy of some commits.
  const { identity, signal, onApproval } = options;
  const asking = { ...(identity && { identity }), ...(onApproval && { onApproval }), signal };
  const keepsGit =
    existsSync(join(from, '.git')) &&
    resultOf(await run({ op: 'stat', path: posix.join(to, '.git') }, asking)).exists;
  const uri = await client.upload(packFolder(from, { all, omit: keepsGit ? hasGitName : undefined }));
  resultOf(await run({ op: 'unpack', path: to, content: { uri } }, options));
}

/** Has the sandbox save the folder's files as artifacts, which also scans them. */
async function saveFolder(
  client: WritClient,
  run: RunFiles,
  from: string,
  { exclude = [], ...options }: Omit<DownloadOptions, 'overwrite'>,
): Promise<{ files: Artifact[]; skipped: Downloaded['skipped'] }> {
  const folder = withinWorkspace(from);
  if (folder === undefined || hasGitName(folder))
    throw new WritError(
      'invalid_request',
      `${from} is outside the workspace, or in .git. Copy it elsewhere first.`,
    );
  const exceptions = ['**/.git', ...exclude].map((glob) => `!${posix.join(globFor(folder), glob)}`);
  const saved = await run(
    { op: 'stat', path: from },
    { ...options, artifacts: [globFor(folder), ...exceptions] },
  );
  if (saved.error?.code === 'artifact_limit')
    throw new WritError(
      'artifact_limit',
      `${from} has more than ${limits.artifactFiles} files, so nothing was written. Name a folder in it, or use exclude.`,
    );
  if (resultOf(saved).type !== 'directory')
    throw new WritError('not_found', `There is no folder ${from}. Check the path, or use files.readBytes.`);
  const { artifacts, skippedArtifacts } = await client.record(saved.operationId);
  const relative = <Entry extends { path: string }>(entry: Entry): Entry => ({
    ...entry,
    path: posix.relative(`/${folder}`, `/${entry.path}`),
  });
  return {
    files: artifacts.filter(({ origin }) => origin === 'file').map(relative),
    skipped: skippedArtifacts.filter(({ reason }) => reason !== 'not_found').map(relative),
  };
}

const isExecutable = (mode: string): boolean => (Number.parseInt(mode, 8) & 0o100) !== 0;

const isSame = (found: DestinationState, { sha256, mode }: Artifact): boolean =>
  found.type === 'file' && found.sha256 === sha256 && isExecutable(found.mode) === isExecutable(mode);

/** Untrusted code chose the files' names, so nothing is written into a git directory or through a link. */
export async function downloadFolder(
  client: WritClient,
  run: RunFiles,
  from: string,
  to: string,
  { overwrite, ...options }: DownloadOptions,
): Promise<Downloaded> {
  const root = writableRoot(to);
  const { files, skipped } = await saveFolder(client, run, from, options);
  const wanted: { file: Artifact; found: DestinationState }[] = [];
  for (const file of files) {
    const found = await inspectDestination(root, file.path);
    // The gateway would serve an admin any file, but a file with a known secret must be asked for by its URI.
    if (file.scan === 'quarantined' && !isOnlySuspected(file))
      skipped.push({ path: file.path, reason: 'withheld' });
    else if (found.type === 'git') skipped.push({ path: file.path, reason: 'git' });
    else if (found.type === 'obstacle')
      throw new WritError(
        'file_error',
        `Nothing was written: ${file.path} cannot be, as ${found.why}. Use another folder, or exclude the file.`,
      );
    else if (!isSame(found, file)) wanted.push({ file, found });
  }
  const differing = wanted.filter(({ found }) => found.type !== 'nothing').map(({ file }) => file.path);
  if (differing.length > 0 && !overwrite)
    throw new WritError(
      'file_error',
      `Nothing was written: ${to} has other versions of ${oneLine(differing.join(', '), 400)}. Pass overwrite: true, or use another folder.`,
    );

  const written: string[] = [];
  const failures: string[] = [];
  await pLimit(PARALLEL_DOWNLOADS).map(wanted, async ({ file: { path, uri, sha256, mode }, found }) => {
    if (options.signal?.aborted) return;
    try {
      const open = async (): Promise<AsyncIterable<Uint8Array>> => (await client.download(uri)).content;
      await replaceFile(root, { name: path, sha256, mode, open }, found);
      written.push(path);
    } catch (error) {
      if (hasCode(error, 'artifact_quarantined')) skipped.push({ path, reason: 'withheld' });
      else failures.push(`${path} (${messageOf(error)})`);
    }
  });
  options.signal?.throwIfAborted();
  if (failures.length > 0)
    throw new WritError('file_error', `Not written: ${oneLine(failures.join(', '), 600)}. Download again.`);
  return { written: written.sort(), skipped };
}
