import { existsSync } from 'node:fs';
import { dirname, join, relative } from 'node:path';
import { childrenOf, type Entry, withCleanUrls } from './entries.js';
import { askGit, git, isGitDirectory } from './git.js';
import { credentialFiles, readSettings, safeConfig } from './git-config.js';

// What goes in of a git directory. All else stays out: hooks, backups of the configuration, other
// worktrees' state, and the keys and tokens that tools keep here.
const EXACT = [
  /^(HEAD|index|sharedindex\.\w+|packed-refs|shallow|AUTO_MERGE|MERGE_(MODE|RR|AUTOSTASH)|BISECT_[A-Z_]+)$/,
  /^(?!FETCH_)[A-Z_]+_HEAD$/,
  /^(refs|rr-cache|rebase-merge|rebase-apply|sequencer|(lfs|annex)\/objects)(\/|$)/,
  /^objects(?!\/info\/http-alternates$)(\/|$)/,
  /^info\/(exclude|attributes|sparse-checkout|grafts)$/,
];
/** These quote the command lines of `git clone`, `fetch` and `pull`. */
const WITH_URLS = /^(FETCH_HEAD|MERGE_MSG|SQUASH_MSG|logs(\/.*)?)$/s;
const CONFIG = /^config(\.worktree)?$/;
/** Folders that hold some of the above, or submodules' git directories. */
const PARENTS = /^(info|lfs|annex|modules(\/.*)?)$/s;

/** The content of a git directory, with no credential in it. Adds to `secretFiles` what its settings name. */
export function* gitDirectoryEntries(gitDirectory: string, secretFiles: Set<string>): Generator<Entry> {
  const hasReftable = existsSync(join(gitDirectory, 'reftable'));
  if (hasReftable) yield* refsAsFiles(gitDirectory);

  function* below(folder: string): Generator<Entry> {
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
        EXACT.some((pattern) => pattern.test(name)) ||
        (dirent.isDirectory() && (WITH_URLS.test(name) || PARENTS.test(name)))
      ) {
        yield { path };
        if (dirent.isDirectory()) yield* below(path);
      }
    }
  }
  yield* below(gitDirectory);
}

/** A reftable keeps its reflogs compressed among the refs, so the refs go in alone, in git's older format. */
function* refsAsFiles(gitDirectory: string): Generator<Entry> {
  const inRepository = ['--git-dir', gitDirectory];
  const branch = askGit(gitDirectory, ...inRepository, 'symbolic-ref', '--quiet', 'HEAD');
  const head = branch ? `ref: ${branch}` : git(gitDirectory, ...inRepository, 'rev-parse', 'HEAD');
  const refs = git(gitDirectory, ...inRepository, 'for-each-ref', '--format=%(objectname) %(refname)');
  yield { path: join(gitDirectory, 'HEAD'), content: Buffer.from(head) };
  yield { path: join(gitDirectory, 'packed-refs'), content: Buffer.from(refs) };
}
