import { existsSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { childrenOf, type Entry, withCleanUrls } from './entries.js';
import { git, isGitDirectory, tryGit } from './git.js';
import { credentialFiles, readSettings, safeConfig } from './git-config.js';

// The parts of a git directory that are copied unchanged. Anything that no pattern in this file matches is
// left out, such as hooks, configuration backups, other worktrees' state, and other tools' keys and tokens.
const COPIED_UNCHANGED = [
  /^(HEAD|index|sharedindex\.\w+|packed-refs|shallow|AUTO_MERGE|MERGE_(MODE|RR|AUTOSTASH)|BISECT_[A-Z_]+)$/,
  /^(?!FETCH_)[A-Z_]+_HEAD$/,
  /^(refs|rr-cache|rebase-merge|rebase-apply|sequencer|(lfs|annex)\/objects)(\/|$)/,
  /^objects(?!\/info\/http-alternates$)(\/|$)/,
  /^info\/(exclude|attributes|sparse-checkout|grafts)$/,
];
/**
 * Files that quote the command lines of `git clone`, `fetch` and `pull`, whose URLs may contain credentials.
 */
const WITH_URLS = /^(FETCH_HEAD|MERGE_MSG|SQUASH_MSG|logs(\/.*)?)$/s;
const CONFIG = /^config(\.worktree)?$/;
/** Folders that hold some of the above, or submodules' git directories. */
const PARENTS = /^(info|lfs|annex|modules(\/.*)?)$/s;

/**
 * Lists a git directory's content without credentials. Adds the credential files that its settings name to
 * `secretFiles`.
 */
export function* gitDirectoryEntries(gitDirectory: string, secretFiles: Set<string>): Generator<Entry> {
  const hasReftable = existsSync(join(gitDirectory, 'reftable'));
  if (hasReftable) yield* refsAsFiles(gitDirectory);

  function* walk(folder: string): Generator<Entry> {
    for (const { path, dirent } of childrenOf(folder)) {
      const name = relative(gitDirectory, path);
      if (hasReftable && /^(HEAD$|refs\/)/.test(name)) continue;
      if (CONFIG.test(name)) {
        const settings = readSettings(path);
        for (const file of credentialFiles(settings, path, dirname(gitDirectory))) secretFiles.add(file);
        yield { path, content: Buffer.from(safeConfig(settings)) };
      } else if (dirent.isDirectory() && name.startsWith('modules/') && isGitDirectory(path)) {
        yield { path };
        yield* gitDirectoryEntries(path, secretFiles);
      } else if (dirent.isFile() && WITH_URLS.test(name)) {
        yield withCleanUrls(path);
      } else if (
        COPIED_UNCHANGED.some((pattern) => pattern.test(name)) ||
        (dirent.isDirectory() && (WITH_URLS.test(name) || PARENTS.test(name)))
      ) {
        yield { path };
        if (dirent.isDirectory()) yield* walk(path);
      }
    }
  }
  yield* walk(gitDirectory);
}

/**
 * Yields the refs of a reftable repository as `HEAD` and `packed-refs` files, git's older format. The
 * reftable itself is not copied: it also holds compressed reflogs, which may contain credentials.
 */
function* refsAsFiles(gitDirectory: string): Generator<Entry> {
  const inRepository = ['--git-dir', gitDirectory];
  const branch = tryGit(gitDirectory, ...inRepository, 'symbolic-ref', '--quiet', 'HEAD');
  const head = branch ? `ref: ${branch}` : git(gitDirectory, ...inRepository, 'rev-parse', 'HEAD');
  const refs = git(gitDirectory, ...inRepository, 'for-each-ref', '--format=%(objectname) %(refname)');
  yield { path: join(gitDirectory, 'HEAD'), content: Buffer.from(head) };
  yield { path: join(gitDirectory, 'packed-refs'), content: Buffer.from(refs) };
}
