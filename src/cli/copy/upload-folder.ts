import { existsSync, lstatSync, statSync } from 'node:fs';
import { basename, join, posix } from 'node:path';
import { hasGitName } from '../../client/adapters/local-folder/destination.js';
import {
  type PackedFile,
  type PackOptions,
  packFolder,
} from '../../client/adapters/local-folder/pack-folder.js';
import type { WritClient } from '../../client/client.js';
import { WritError } from '../../shared/errors.js';
import { formatBytes } from '../../shared/text.js';
import { printLines } from '../print.js';
import type { Progress } from '../progress.js';
import { Baseline, versionOf } from './baseline.js';

export interface Uploaded {
  /** The URI of the archive, if a folder was named. */
  archive?: string;
  /** The versions of the user's files that are in the archive. */
  sent: Baseline;
}

/** Uploads the `from` folder as an archive. `into` is where it will be unpacked, relative to the workspace. */
export async function uploadFolder(
  client: WritClient,
  { from, all, into = '', omit }: { from?: string; into?: string } & Pick<PackOptions, 'all' | 'omit'>,
  progress: Progress,
): Promise<Uploaded> {
  const sent = new Baseline();
  if (from === undefined) return { sent };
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
    for await (const chunk of packFolder(folder, { all, omit, onFile })) {
      bytes += chunk.length;
      progress.show(`Copying ${folder}: ${formatBytes(bytes)}`);
      yield chunk;
    }
  }
  const archive = await client.upload(withProgressShown(from));
  progress.clear();
  await printLines(
    rewritten.map(
      (name) =>
        `writ: ${name} goes in without the logins in its URLs. What is committed stays in the history.`,
    ),
    'stderr',
  );
  return { archive, sent };
}

/**
 * Throws unless the path is a folder, and warns if its git history is stored elsewhere and will not be
 * copied.
 */
export async function inspectFolder(folder: string): Promise<void> {
  if (!existsSync(folder) || !statSync(folder).isDirectory()) {
    throw new WritError('invalid_request', `--from: ${folder} is not a folder. Check the path.`);
  }
  if (lstatSync(join(folder, '.git'), { throwIfNoEntry: false })?.isFile()) {
    await printLines(
      [
        `writ: ${folder} is a git worktree or submodule. Its history lies elsewhere, so git will not work on the copy.`,
      ],
      'stderr',
    );
  }
}
