import { createHash } from 'node:crypto';
import { createReadStream, existsSync, lstatSync, realpathSync } from 'node:fs';
import { basename, dirname, join, resolve } from 'node:path';
import { formatMode } from '../../../shared/artifact.js';
import { WritError } from '../../../shared/errors.js';
import { parentsOf } from '../../../shared/fields.js';
import { isGitDirectory, isWorkingTree } from './git.js';

/** Characters that HFS+ ignores when it compares names. */
const IGNORED_BY_HFS = /[\u200c-\u200f\u202a-\u202e\u206a-\u206f\ufeff]/g;
/**
 * Matches `.git` in any letter case, and its NTFS aliases: the short name, trailing dots or spaces, or a
 * stream suffix.
 */
const GIT_NAME = /(^|[/\\])(\.git|git~1)[. ]*($|[/\\:])/i;

/** Whether any file system would treat a part of this path as `.git`. */
export const hasGitName = (path: string): boolean => GIT_NAME.test(path.replace(IGNORED_BY_HFS, ''));

/** Resolves the symbolic links in a path that the user gave. The last parts of the path need not exist. */
function realPathOf(given: string): string {
  const path = resolve(given);
  return existsSync(path) ? realpathSync(path) : join(realPathOf(dirname(path)), basename(path));
}

/**
 * Whether a real path is a git directory or is inside one. A working tree nested in a git directory does not
 * count.
 */
function isInGitDirectory(folder: string): boolean {
  const isFolder = existsSync(folder) && lstatSync(folder).isDirectory();
  if (hasGitName(basename(folder)) || (isFolder && isGitDirectory(folder))) return true;
  if (isFolder && isWorkingTree(folder)) return false;
  return dirname(folder) !== folder && isInGitDirectory(dirname(folder));
}

/** Resolves the destination folder that the user named, and refuses a git directory or a file. */
export function writableRoot(folder: string): string {
  const root = realPathOf(folder);
  if (isInGitDirectory(root))
    throw new WritError(
      'invalid_request',
      `Writ never writes into a git directory, as ${folder} is. Name another folder.`,
    );
  if (existsSync(root) && !lstatSync(root).isDirectory())
    throw new WritError('invalid_request', `${folder} is not a folder. Name another.`);
  return root;
}

/**
 * What exists at a destination path. `git` is a path in a git directory. `obstacle` is anything else that
 * prevents a write, such as a parent folder that is a symbolic link.
 */
export type DestinationState =
  | { type: 'nothing' | 'link' | 'git' }
  | { type: 'file'; sha256: string; mode: string }
  /** `parent` is set if a parent of the path is not a folder, and `isFolder` if the path itself is one. */
  | { type: 'obstacle'; why: string; parent?: string; isFolder?: boolean };

/** Inspects `name` under the real path `root`, without following symbolic links. */
export async function inspectDestination(root: string, name: string): Promise<DestinationState> {
  const parts = name.split('/');
  if (parts.some((part) => ['', '.', '..'].includes(part)))
    return { type: 'obstacle', why: 'it lies outside the folder' };
  if (hasGitName(name)) return { type: 'git' };
  const completed = parts.findIndex((part, depth) =>
    completesGitDirectory(join(root, ...parts.slice(0, depth)), part),
  );
  if (completed >= 0)
    return {
      type: 'obstacle',
      why: `it would make a git directory of ${join(root, ...parts.slice(0, completed))}`,
    };
  for (const parent of parentsOf(name)) {
    const folder = join(root, parent);
    const stats = lstatSync(folder, { throwIfNoEntry: false });
    if (!stats) return { type: 'nothing' };
    if (stats.isSymbolicLink()) return { type: 'obstacle', why: `${folder} is a symbolic link`, parent };
    if (!stats.isDirectory()) return { type: 'obstacle', why: `${folder} is not a folder`, parent };
    if (isGitDirectory(folder)) return { type: 'git' };
  }
  const path = join(root, name);
  const stats = lstatSync(path, { throwIfNoEntry: false });
  if (!stats) return { type: 'nothing' };
  if (stats.isSymbolicLink()) return { type: 'link' };
  if (!stats.isFile())
    return { type: 'obstacle', why: `${path} is not a plain file`, isFolder: stats.isDirectory() };
  return { type: 'file', sha256: await hashOf(path), mode: formatMode(stats.mode) };
}

/** Git treats a folder with either set of names as a bare repository, and runs the commands in its `config`. */
const GIT_DIRECTORY_NAME_SETS = [
  ['HEAD', 'objects', 'refs'],
  ['HEAD', 'commondir'],
];

/** Whether creating `name` in `folder` would add the last name that git needs to see a repository there. */
function completesGitDirectory(folder: string, name: string): boolean {
  return GIT_DIRECTORY_NAME_SETS.some((names) => {
    const others = names.filter((other) => other.toLowerCase() !== name.toLowerCase());
    return (
      others.length < names.length &&
      !existsSync(join(folder, name)) &&
      others.every((other) => existsSync(join(folder, other)))
    );
  });
}

export async function hashOf(file: string): Promise<string> {
  const hash = createHash('sha256');
  for await (const chunk of createReadStream(file)) hash.update(chunk);
  return hash.digest('hex');
}
