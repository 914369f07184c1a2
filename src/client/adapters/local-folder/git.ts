import { spawnSync } from 'node:child_process';
import { statSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import { hasErrno } from '../../../shared/errors.js';
import { GiB } from '../../../shared/limits.js';

/**
 * Arguments for every git command. They let git read a folder that belongs to another user, without running
 * the fsmonitor program that the folder's settings may name, and without updating its index.
 */
const SAFETY_ARGS = ['-c', 'safe.directory=*', '-c', 'core.fsmonitor=false', '--no-optional-locks'];
/**
 * Variables that git sets while a hook runs. They are removed, since they would select another repository.
 */
const REPOSITORY_VARIABLES = /^GIT_(DIR|COMMON_DIR|WORK_TREE|INDEX_FILE|OBJECT_DIRECTORY)$/;

/** Runs git on the host and returns its output, or undefined for exit code 1, which git uses for "no". */
export function tryGit(folder: string, ...args: string[]): string | undefined {
  return runGit(folder, args)?.toString();
}

/** Like `tryGit`, but returns bytes, and can give git an input. */
export function runGit(
  folder: string,
  args: string[],
  { input }: { input?: Buffer | string } = {},
): Buffer | undefined {
  const { status, stdout, stderr, error } = spawnSync('git', [...SAFETY_ARGS, ...args], {
    cwd: folder,
    input,
    env: Object.fromEntries(Object.entries(process.env).filter(([name]) => !REPOSITORY_VARIABLES.test(name))),
    maxBuffer: GiB,
  });
  // Git may exit before it has read its input, and then says why on stderr.
  if (error && !hasErrno(error, 'EPIPE'))
    throw new Error(`git is needed for ${folder} (${error.message}); install it`);
  if (status === 0) return stdout;
  if (status === 1) return undefined;
  throw new Error(`git cannot read ${folder} (${String(stderr).trim()})`);
}

/** Like `tryGit`, for a command that must succeed. */
export function git(folder: string, ...args: string[]): string {
  const output = tryGit(folder, ...args);
  if (output === undefined) throw new Error(`git ${args.join(' ')} failed in ${folder}`);
  return output;
}

/** The items of a `-z` listing. */
export const itemsOf = (output: string): string[] => output.split('\0').filter(Boolean);

const statOf = (...parts: string[]): ReturnType<typeof statSync> =>
  statSync(join(...parts), { throwIfNoEntry: false });

/**
 * Whether the folder is a git directory. Like git, this looks at the content and not the name, because a bare
 * repository or the target of a `.git` file can have any name.
 */
export function isGitDirectory(folder: string): boolean {
  return Boolean(
    statOf(folder, 'HEAD')?.isFile() &&
      statOf(folder, 'objects')?.isDirectory() &&
      statOf(folder, 'refs')?.isDirectory(),
  );
}

/** Whether the folder is the top of a repository's working tree. */
export function isWorkingTree(folder: string): boolean {
  const stats = statOf(folder, '.git');
  return stats !== undefined && (stats.isFile() || isGitDirectory(join(folder, '.git')));
}

/** The files under a folder that the enclosing repository tracks, relative to the folder. */
export function trackedFilesIn(folder: string): Set<string> {
  return new Set(isInWorkingTree(folder) ? itemsOf(git(folder, 'ls-files', '-z')) : []);
}

/** Whether the folder is inside a working tree. `folder` must be a real path, with no symbolic links. */
export function isInWorkingTree(folder: string): boolean {
  const parent = join(folder, '..');
  return isWorkingTree(folder) || (parent !== folder && isInWorkingTree(parent));
}

/**
 * Whether git ignores the folder itself. Git runs in the parent folder, because from inside `config`, a rule
 * such as `config/*` would match too.
 */
export const isIgnored = (folder: string): boolean =>
  tryGit(dirname(folder), 'check-ignore', '--quiet', '--', `./${basename(folder)}`) !== undefined;

/**
 * A file's content in a commit, or by default in the index. Undefined if git does not have it. `path` must be
 * a real path.
 */
export function committedBytes(path: string, commit = ''): Buffer | undefined {
  const folder = dirname(path);
  if (!isInWorkingTree(folder)) return undefined;
  const id = tryGit(folder, 'rev-parse', '--verify', '--quiet', `${commit}:./${basename(path)}`)?.trim();
  return id && git(folder, 'cat-file', '-t', id).trim() === 'blob'
    ? runGit(folder, ['cat-file', 'blob', id])
    : undefined;
}

/** The files below a folder that git-crypt, transcrypt or the like keeps decrypted, relative to the folder. */
export function decryptedFilesIn(folder: string): Set<string> {
  const keys = tryGit(
    folder,
    'config',
    '--name-only',
    '--get-regexp',
    '^filter\\.[a-zA-Z0-9_-]*crypt[a-zA-Z0-9_-]*\\.clean$',
  );
  const filtered = keys
    ?.trim()
    .split('\n')
    .map((key) => `:(attr:filter=${key.split('.')[1]})`);
  if (!filtered) return new Set();
  return new Set(itemsOf(git(folder, 'ls-files', '-z', '--cached', '--others', '--', ...filtered)));
}
