import { createHash } from 'node:crypto';
import { existsSync, realpathSync, statSync } from 'node:fs';
import { basename, dirname, join, posix, resolve } from 'node:path';
import { hasGitName } from '../../client/adapters/local-folder/destination.js';
import { hashing } from '../../client/adapters/local-folder/hashing.js';
import type { WritClient } from '../../client/client.js';
import { formatMode } from '../../shared/artifact.js';
import { hasCode, WritError } from '../../shared/errors.js';
import { globFor, withHome, withinWorkspace } from '../../shared/fields.js';
import type { JsonObject } from '../../shared/json.js';
import { type CommonOptions, connect } from '../connect.js';
import { Baseline, baselineIdOf, versionOf } from '../copy/baseline.js';
import { FolderWriter } from '../copy/folder-writer.js';
import { reportSkipped, saveArtifacts } from '../copy/save-artifacts.js';
import { uploadFolder } from '../copy/upload-folder.js';
import { printLines } from '../print.js';
import { withProgress } from '../progress.js';
import { bytesOf } from '../request-file.js';
import { submitOrThrow } from '../submit-and-wait.js';
import { usageError } from '../usage-error.js';

interface CopyOptions extends CommonOptions {
  all?: boolean;
  force?: boolean;
}

interface EnvironmentPath {
  id: string;
  path: string;
}

function parseEnvironmentPath(text: string): EnvironmentPath | undefined {
  const [, id, path] = /^(\w[\w.-]*):(.*)$/s.exec(text) ?? [];
  return id ? { id, path: withHome(path || '.') } : undefined;
}

const filesRequest = ({ id }: EnvironmentPath, actionPayload: JsonObject): JsonObject => ({
  actionType: 'files',
  actionPayload,
  environment: { id },
});

/**
 * Copies a folder's content into the target folder. Copies a file into the target if that is a folder, or
 * else to that name.
 */
export async function cp(source: string, target: string, options: CopyOptions): Promise<number> {
  const from = parseEnvironmentPath(source);
  const to = parseEnvironmentPath(target);
  if (to && !from) return copyIn(await connect(options), source, to, options);
  if (from && !to) return copyOut(await connect(options), from, target, options);
  throw usageError(
    'Exactly one side must be ENVIRONMENT:PATH; write a local name that has a colon as ./NAME',
  );
}

async function copyIn(
  client: WritClient,
  source: string,
  to: EnvironmentPath,
  options: CopyOptions,
): Promise<number> {
  if (!existsSync(source))
    throw new WritError('invalid_request', `${source} does not exist. Check the path.`);
  const sent = statSync(source).isDirectory()
    ? await sendFolder(client, source, to, options)
    : await sendFile(client, source, to);
  await sent.save(baselineIdOf(await client.environment(to.id)));
  return 0;
}

async function sendFolder(
  client: WritClient,
  from: string,
  to: EnvironmentPath,
  { all, force }: CopyOptions,
): Promise<Baseline> {
  const into = withinWorkspace(to.path) ?? to.path;
  // Keep the sandbox's .git: commits cannot be copied out, so the sandbox may have the only copy of them.
  const keepsGit = !force && existsSync(join(from, '.git')) && (await hasRepository(client, to));
  const { archive, sent } = await withProgress((progress) =>
    uploadFolder(client, { from, all, into, omit: keepsGit ? hasGitName : undefined }, progress),
  );
  const at = await writeToEnvironment(client, to, { op: 'unpack', path: to.path, content: { uri: archive } });
  if (keepsGit)
    await printLines(
      [`writ: ${to.id} keeps its own .git, and with it its commits. --force replaces it with yours.`],
      'stderr',
    );
  return sent.at(at);
}

async function hasRepository(client: WritClient, to: EnvironmentPath): Promise<boolean> {
  const { result } = await submitOrThrow(
    client,
    filesRequest(to, { op: 'stat', path: posix.join(to.path, '.git') }),
  );
  return result?.exists === true;
}

/** Runs a `files` action that writes into the environment, and returns the time at which it ended. */
async function writeToEnvironment(
  client: WritClient,
  to: EnvironmentPath,
  actionPayload: JsonObject,
): Promise<string | undefined> {
  const { operationId } = await submitOrThrow(client, filesRequest(to, actionPayload));
  return (await client.record(operationId)).finishedAt;
}

/** Copies one file in. The user named it, so it is copied unchanged, even if git ignores it. */
async function sendFile(client: WritClient, source: string, to: EnvironmentPath): Promise<Baseline> {
  const { result } = await submitOrThrow(client, filesRequest(to, { op: 'stat', path: to.path }));
  const isFolder = to.path.endsWith('/') || result?.type === 'directory';
  const path = isFolder ? posix.join(to.path, basename(source)) : to.path;
  const stats = statSync(source);
  const mode = formatMode(stats.mode);
  const hash = createHash('sha256');
  const uri = await client.upload(hashing(bytesOf(source), hash));
  const at = await writeToEnvironment(client, to, { op: 'write', path, content: { uri, mode } });

  const sent = new Baseline();
  const version = versionOf({ sha256: hash.digest('hex'), mode });
  // Record no baseline for a pipe, such as /dev/stdin: nothing can be copied back over it.
  if (stats.isFile())
    sent.set(withinWorkspace(path) ?? path, realpathSync(source), {
      sandbox: version,
      host: version,
      wentIn: true,
      at,
    });
  return sent;
}

async function copyOut(
  client: WritClient,
  from: EnvironmentPath,
  target: string,
  { all, force }: CopyOptions,
): Promise<number> {
  if (all) throw usageError('--all is for copying in');
  const path = withinWorkspace(from.path);
  if (path === undefined) throw usageError(`${from.path} is outside the workspace; copy it there first`);
  const { result, operationId } = await submitOrThrow(client, {
    ...filesRequest(from, { op: 'stat', path: from.path }),
    // Do not collect .git: Writ never writes it on the host, and it may exceed the artifact limit.
    artifacts: hasGitName(path) ? [globFor(path)] : [globFor(path), '!**/.git'],
  }).catch((error) => {
    if (!hasCode(error, 'artifact_limit')) throw error;
    throw new WritError(
      'artifact_limit',
      `${from.path} has more than one copy can take, so nothing was written. Name a folder in it, such as ${from.id}:src, or leave some out with \`writ run --env ${from.id} --collect '**' --collect '!node_modules' --out . -- true\`.`,
    );
  });
  if (!result?.exists) throw new WritError('not_found', `${from.id} has no ${from.path}. Check the path.`);

  const isOneFile = result.type !== 'directory';
  const isRenamed =
    isOneFile && !target.endsWith('/') && !statSync(target, { throwIfNoEntry: false })?.isDirectory();
  const nameOf = (file: string): string =>
    isOneFile ? basename(isRenamed ? target : file) : posix.relative(path, file);
  const baselineId = baselineIdOf(await client.environment(from.id));
  const baseline = Baseline.load(baselineId);
  const folder = isRenamed ? dirname(resolve(target)) : target;
  const record = await client.record(operationId);
  const writer = new FolderWriter(folder, { force, baseline, mayBeStale: true, savedAt: record.finishedAt });
  const isSaved = await saveArtifacts(client, record, writer, { nameOf, isOneFile });
  await baseline.saveChanges(baselineId);
  const isComplete = await reportSkipped(record.skippedArtifacts, writer.root, nameOf);
  return isSaved && isComplete ? 0 : 1;
}
