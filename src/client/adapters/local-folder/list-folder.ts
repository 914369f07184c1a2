import { existsSync, lstatSync, mkdtempSync, rmSync, type Stats } from 'node:fs';
import { tmpdir } from 'node:os';
import { basename, dirname, join } from 'node:path';
import { hasErrno } from '../../../shared/errors.js';
import { childrenOf, type Entry, withCleanUrls } from './entries.js';
import {
  committedBytes,
  decryptedFilesIn,
  git,
  isGitDirectory,
  isIgnored,
  isInWorkingTree,
  isWorkingTree,
  itemsOf,
  trackedFilesIn,
} from './git.js';
import { gitDirectoryEntries } from './git-directory.js';
import { followGitFile, inlinedGitDirectory } from './linked-git-directory.js';

/** Git configuration files that are in the working tree. */
const SETTINGS_WITH_URLS = ['.gitmodules', '.lfsconfig'];
const CREDENTIAL_STORE = '.git-credentials';
const SUBMODULE_MODE = '160000';

/**
 * Lists the entries of a folder that may be copied into a sandbox. Ignored files are left out unless `all` is
 * set, and git credentials always are. `root` must be a real path.
 */
export function listFolder(root: string, all: boolean): Entry[] {
  const walker = new Walker(all);
  const found = new Map<string, Entry>();
  for (const listed of walker.root(root)) {
    if (found.has(listed.path)) continue;
    for (const entry of withOwnGitDirectory(listed, root, walker.secretFiles)) found.set(entry.path, entry);
  }
  const isSecret = (path: string): boolean =>
    (walker.secretFiles.has(path) || basename(path) === CREDENTIAL_STORE) &&
    !trackedFilesIn(dirname(path)).has(basename(path));
  return [...found.values()]
    .filter(({ path, content }) => content !== undefined || !isSecret(path))
    .map((entry) =>
      SETTINGS_WITH_URLS.includes(basename(entry.path)) && lstatSync(entry.path).isFile()
        ? withCleanUrls(entry.path)
        : entry,
    );
}

/** Replaces the `.git` file of a worktree or a submodule by a `.git` folder, unless its target is copied anyway. */
function withOwnGitDirectory(entry: Entry, root: string, secretFiles: Set<string>): Iterable<Entry> {
  const { path } = entry;
  const link = basename(path) === '.git' && lstatSync(path).isFile() ? followGitFile(path) : undefined;
  return link && !link.own.startsWith(`${root}/`) ? inlinedGitDirectory(path, link, secretFiles) : [entry];
}

class Walker {
  /** The files that a repository's settings name as holding credentials. */
  readonly secretFiles = new Set<string>();

  constructor(private readonly all: boolean) {}

  /**
   * Lists the folder that the user named. It is copied even if git ignores all of it, as with `--from dist`.
   */
  *root(folder: string): Generator<Entry> {
    if (this.all || isWorkingTree(folder) || holdsGitData(folder)) return yield* this.#folder(folder);
    if (isInWorkingTree(folder) && !isIgnored(folder)) return yield* this.#seenByGit(folder);
    const entries = [...this.#folder(folder)];
    yield* entries.length > 0 ? entries : this.#children(folder);
  }

  *#folder(folder: string): Generator<Entry> {
    if (holdsGitData(folder)) yield* gitDirectoryEntries(folder, this.secretFiles);
    else if (this.all) yield* this.#children(folder);
    else if (isWorkingTree(folder)) yield* this.#seenByGit(folder);
    else if (existsSync(join(folder, '.gitignore')))
      yield* this.#untracked(folder, listWithoutRepository(folder));
    else yield* this.#children(folder);
  }

  *#children(folder: string): Generator<Entry> {
    for (const { path, dirent } of childrenOf(folder)) {
      yield { path };
      if (dirent.isDirectory()) yield* this.#folder(path);
    }
  }

  /** Tracked files, untracked ones that are not ignored, and `.git`. */
  *#seenByGit(folder: string): Generator<Entry> {
    const realFolders = new Set([folder]);
    // Whether a folder is reached without a symbolic link. Git still lists a tracked file whose folder has
    // been replaced by a link, and copying that file could read from outside the user's folder.
    const isReal = (path: string): boolean =>
      realFolders.has(path) ||
      (isReal(dirname(path)) && lstatIfThere(path)?.isDirectory() === true && !!realFolders.add(path));

    // The git-crypt key is not copied, so copy these files encrypted, as committed. Otherwise git in the
    // sandbox would commit them in plain text.
    const decrypted = decryptedFilesIn(folder);
    for (const item of itemsOf(git(folder, 'ls-files', '-z', '--stage'))) {
      const name = item.slice(item.indexOf('\t') + 1);
      const path = join(folder, name);
      const stats = isReal(dirname(path)) ? lstatIfThere(path) : undefined;
      if (stats?.isFile() && decrypted.has(name))
        yield { path, content: committedBytes(path) ?? Buffer.alloc(0) };
      else if (stats) yield { path };
      if (stats?.isDirectory() && item.startsWith(SUBMODULE_MODE)) yield* this.#folder(path);
    }
    const untracked = itemsOf(git(folder, 'ls-files', '-z', '--others', '--exclude-standard'));
    yield* this.#untracked(folder, [...untracked.filter((name) => !decrypted.has(name)), '.git']);
  }

  /**
   * Yields the untracked `names`. Git lists a nested bare repository file by file, so such files are replaced
   * by their git directory, which is then copied without its credentials.
   */
  *#untracked(folder: string, names: string[]): Generator<Entry> {
    const gitDirectories = new Map<string, string | undefined>([[folder, undefined]]);
    const gitDirectoryAround = (path: string): string | undefined => {
      if (!gitDirectories.has(path))
        gitDirectories.set(
          path,
          gitDirectoryAround(dirname(path)) ?? (isGitDirectory(path) ? path : undefined),
        );
      return gitDirectories.get(path);
    };
    const paths = names.map((name) => join(folder, name.replace(/\/$/, '')));
    for (const path of new Set(paths.map((one) => gitDirectoryAround(dirname(one)) ?? one))) {
      const stats = lstatIfThere(path);
      if (stats) yield { path };
      if (stats?.isDirectory()) yield* this.#folder(path);
    }
  }
}

const holdsGitData = (folder: string): boolean => basename(folder) === '.git' || isGitDirectory(folder);

/**
 * Lists the files that `.gitignore` does not exclude, for a folder that is not in a repository. Git needs a
 * repository for that, so this creates a temporary empty one.
 */
function listWithoutRepository(folder: string): string[] {
  const empty = mkdtempSync(join(tmpdir(), 'writ-ignore-'));
  try {
    git(empty, 'init', '--quiet', '--bare', '--template=');
    const repositoryArgs = ['--git-dir', empty, '--work-tree', folder];
    return itemsOf(git(folder, ...repositoryArgs, 'ls-files', '-z', '--others', '--exclude-standard'));
  } finally {
    rmSync(empty, { recursive: true, force: true });
  }
}

/** Returns undefined for a missing file, since git still lists a tracked file that was deleted. */
function lstatIfThere(path: string): Stats | undefined {
  try {
    return lstatSync(path);
  } catch (error) {
    // A name that is not valid UTF-8 also gives ENOENT. Throw for it, so that the file is not silently left
    // out.
    if (hasErrno(error, 'ENOENT', 'ENOTDIR') && !path.includes('\ufffd')) return undefined;
    throw error;
  }
}
