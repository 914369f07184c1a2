import { existsSync, lstatSync, realpathSync, statSync } from 'node:fs';
import { basename, join, posix } from 'node:path';
import { hasGitName } from '../../client/adapters/local-folder/destination.js';
import { followGitFile } from '../../client/adapters/local-folder/linked-git-directory.js';
import {
  type PackedFile,
  type PackOptions,
  packFolder,
} from '../../client/adapters/local-folder/pack-folder.js';
import {
  type SubfolderRepository,
  subfolderRepository,
} from '../../client/adapters/local-folder/subfolder-repository.js';
import type { WritClient } from '../../client/client.js';
import { messageOf, WritError } from '../../shared/errors.js';
import { formatBytes } from '../../shared/text.js';
import { printLines } from '../print.js';
import type { Progress } from '../progress.js';
import { Baseline, versionOf } from './baseline.js';
import { recordOrigin } from './origins.js';

export interface Uploaded {
  /** The fields of `environment.workspace` that start a sandbox from the folder. */
  workspace: { archive?: string; trackChanges?: { label: string } };
  /** The versions of the user's files that are in the archive. */
  sent: Baseline;
}

/** Uploads the `--from` folder, if there is one, so that git works in the copy and its changes can come back. */
export async function uploadWorkspace(
  client: WritClient,
  { from, all }: { from?: string; all?: boolean },
  progress?: Progress,
): Promise<Uploaded> {
  if (from === undefined) return { workspace: {}, sent: new Baseline() };
  assertFolder(from);
  const root = realpathSync(from);
  const repository = await repositoryFor(root);
  const { archive, sent } = await uploadFolder(client, { from, all, extra: repository?.entries }, progress);
  const label = await recordOrigin(root, repository?.sources);
  return { workspace: { archive, trackChanges: { label } }, sent };
}

/** Returns the repository to add if `root` is a subfolder of one. Warns if git will not work in the copy. */
async function repositoryFor(root: string): Promise<SubfolderRepository | undefined> {
  try {
    const gitFile = join(root, '.git');
    if (lstatSync(gitFile, { throwIfNoEntry: false })?.isFile() && !followGitFile(gitFile))
      throw new Error('its .git file leads to no repository that has it as a worktree or submodule');
    return subfolderRepository(root);
  } catch (error) {
    await printLines([`writ: git will not work on the copy of ${root}: ${messageOf(error)}.`], 'stderr');
    return undefined;
  }
}

/** Uploads the `from` folder as an archive. `into` is where it will be unpacked, relative to the workspace. */
export async function uploadFolder(
  client: WritClient,
  { from, into = '', ...packing }: { from: string; into?: string } & Omit<PackOptions, 'onFile'>,
  progress?: Progress,
): Promise<{ archive: string; sent: Baseline }> {
  const sent = new Baseline();
  const rewritten: string[] = [];
  const onFile = (file: PackedFile): void => {
    if (hasGitName(file.name)) return;
    // Record no host version for a file whose content was changed on the way in, such as a .gitmodules with
    // its passwords removed. A copy back then cannot silently replace the user's original.
    const host = file.isRewritten ? undefined : versionOf(file);
    sent.set(posix.join(into, file.name), file.path, { sandbox: versionOf(file), host, wentIn: true });
    if (file.isRewritten && /^\.(gitmodules|lfsconfig)$/.test(basename(file.name))) rewritten.push(file.name);
  };
  async function* withProgressShown(folder: string): AsyncGenerator<Buffer> {
    let bytes = 0;
    for await (const chunk of packFolder(folder, { ...packing, onFile })) {
      bytes += chunk.length;
      progress?.show(`Copying ${folder}: ${formatBytes(bytes)}`);
      yield chunk;
    }
  }
  const archive = await client.upload(withProgressShown(from));
  progress?.clear();
  await printLines(
    rewritten.map(
      (name) =>
        `writ: ${name} goes in without the logins in its URLs. What is committed stays in the history.`,
    ),
    'stderr',
  );
  return { archive, sent };
}

export function assertFolder(folder: string): void {
  if (!existsSync(folder) || !statSync(folder).isDirectory())
    throw new WritError('invalid_request', `--from: ${folder} is not a folder. Check the path.`);
}
