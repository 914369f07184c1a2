import { existsSync } from 'node:fs';
import { writableRoot } from '../../client/adapters/local-folder/destination.js';
import { type ChangeSource, changesOf } from '../../client/changes.js';
import type { WritClient } from '../../client/client.js';
import { WritError } from '../../shared/errors.js';
import { folderLabelled } from '../copy/origins.js';
import { usageError } from '../usage-error.js';
import { countCommits, createBranch } from './branch.js';
import { Contents } from './contents.js';
import { type Merged, type MergeOptions, mergeChanges } from './merge-changes.js';

export interface ApplyOptions extends MergeOptions {
  /** Where to apply the changes. Defaults to the folder that `--from` copied in, if this machine did that. */
  folder?: string;
  /** If set, the sandbox's commits become this branch, and no file is changed. */
  branch?: string;
}

export interface ApplyResult extends Merged {
  /** How many commits were made in the sandbox. */
  commits: number;
}

/** Brings a workspace's changes into a folder on this machine. */
export async function applyChanges(
  client: WritClient,
  source: ChangeSource,
  options: ApplyOptions = {},
): Promise<ApplyResult> {
  const { branch, check, exclude } = options;
  if (branch !== undefined && (check || exclude))
    throw usageError('--branch cannot go with --check or --exclude');
  const changes = await changesOf(client, source);
  const folder = options.folder ?? folderLabelled(changes.label);
  if (folder === undefined)
    throw usageError(
      'This machine has no record of the folder that the sandbox started from, so name the folder',
    );
  if (!existsSync(folder))
    throw new WritError(
      'invalid_request',
      `${folder} does not exist. Name the folder to apply the changes to.`,
    );
  const root = writableRoot(folder);
  const commits = countCommits(changes);
  return Contents.with(client, async (contents) => {
    if (branch === undefined) return { ...(await mergeChanges(root, changes, contents, options)), commits };
    await createBranch(root, branch, changes, contents);
    return { folder: root, files: [], conflicts: [], warnings: [], commits };
  });
}
