import { join } from 'node:path';
import { committedBytes, isInWorkingTree, runGit } from '../../client/adapters/local-folder/git.js';
import { modes } from '../../shared/changes/change-set.js';
import { sha256 } from '../../shared/fingerprint.js';
import type { Conflict, Write } from './plan.js';

/**
 * Finds the writes that would only put a file back to its committed content. That is what `git stash` or
 * `git checkout` in the sandbox does to an edit that the user had not committed, and has no other copy of.
 */
export function discardedEdits(root: string, writes: Write[]): Conflict[] {
  const replacing = writes.flatMap(({ path, found, content }) =>
    found.type === 'file' &&
    !Buffer.isBuffer(content) &&
    content.mode !== modes.link &&
    content.sha256 !== found.version.sha256 &&
    !path.includes('\n')
      ? { path, content }
      : [],
  );
  if (replacing.length === 0 || !isInWorkingTree(root)) return [];
  // Ask for all the sizes at once, so that only files of the same size cost a git command each.
  const input = replacing.map(({ path }) => `HEAD:./${path}\n`).join('');
  const sizes = String(runGit(root, ['cat-file', '--batch-check=%(objectsize)'], { input })).split('\n');
  return replacing
    .filter(({ content }, index) => sizes[index] === String(content.bytes))
    .filter(({ path, content }) => {
      const committed = committedBytes(join(root, path), 'HEAD');
      return committed !== undefined && sha256(committed) === content.sha256;
    })
    .map(({ path }) => ({ path, why: 'it would discard your uncommitted edit' }));
}
