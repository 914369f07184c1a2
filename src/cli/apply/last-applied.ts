import { type ChangeSet, type FileChange, isSameVersion } from '../../shared/changes/change-set.js';
import { extendRecords, readRecord } from '../copy/records.js';
import { inspectLocal, versionIn } from './local-file.js';

/** The state of a workspace that was last merged into a folder. It is the base of the next merge. */
type Applied = Pick<ChangeSet, 'capturedAt' | 'files'>;

const keyOf = (lineage: string, root: string): string => `applied ${lineage} ${root}`;

/**
 * If the user has undone the whole apply, as with `git stash` or `git checkout .`, its files are forgotten, so that
 * the next merge brings them again. Those commands leave added files in place, so such files may remain.
 */
export async function lastApplied(lineage: string, root: string): Promise<Applied | undefined> {
  const { last } = readRecord<Applied>(keyOf(lineage, root));
  if (!last) return undefined;
  const remaining: FileChange[] = [];
  for (const file of last.files)
    if (!isSameVersion(versionIn(await inspectLocal(root, file.path)), file.before)) remaining.push(file);
  const hasOriginal = ({ before }: FileChange): boolean => before !== undefined;
  const isUndone = last.files.some(hasOriginal) ? !remaining.some(hasOriginal) : remaining.length === 0;
  return isUndone ? { ...last, files: remaining } : last;
}

export function recordApplied(lineage: string, root: string, last: Applied): Promise<void> {
  return extendRecords(new Map([[keyOf(lineage, root), { last }]]));
}

/** The changes that lead from one state of a workspace to another. Both are changes to the same baseline. */
export function changesBetween(earlier: FileChange[], later: FileChange[]): FileChange[] {
  const changes = new Map<string, FileChange>(
    earlier.map(({ path, before, after }) => [path, { path, before: after, after: before }]),
  );
  for (const { path, before, after } of later)
    changes.set(path, { path, before: changes.has(path) ? changes.get(path)?.before : before, after });
  return [...changes.values()]
    .filter(({ before, after }) => !isSameVersion(before, after))
    .sort((one, other) => (one.path < other.path ? -1 : 1));
}
