import { describeQuarantine } from '../../shared/artifact.js';
import { type ChangeSet, whySkipped } from '../../shared/changes/change-set.js';
import { WritError } from '../../shared/errors.js';
import { carryOut } from './carry-out.js';
import type { Contents } from './contents.js';
import { discardedEdits } from './discarded-edits.js';
import { changesBetween, lastApplied, recordApplied } from './last-applied.js';
import { type Conflict, type Plan, planMerge } from './plan.js';

export interface MergeOptions {
  /** Files and folders to leave alone, relative to the folder. By default, none. */
  exclude?: string[];
  /** Whether only to report what would happen. Defaults to false. */
  check?: boolean;
}

export interface Merged {
  /** The folder's real path. */
  folder: string;
  /** What was done to each file. `merged` means that the user had changed the file too. Empty after a conflict. */
  files: { path: string; change: 'added' | 'modified' | 'merged' | 'deleted' }[];
  /** If there are any, nothing was changed. */
  conflicts: Conflict[];
  warnings: string[];
}

/** Merges a workspace's changes into a folder, three ways. `root` must be a real path. */
export async function mergeChanges(
  root: string,
  changes: ChangeSet,
  contents: Contents,
  { exclude = [], check = false }: MergeOptions = {},
): Promise<Merged> {
  const { lineage, capturedAt } = changes;
  const last = await lastApplied(lineage, root);
  if (last && last.capturedAt > capturedAt)
    throw new WritError(
      'invalid_request',
      `${root} has later changes of this workspace already. Apply the environment's id instead.`,
    );
  const prefixes = exclude.map((path) => `${path.replace(/^(\.\/)+|\/+$/g, '')}/`);
  const isWanted = ({ path }: { path: string }): boolean =>
    !prefixes.some((prefix) => `${path}/`.startsWith(prefix));
  const earlier = last?.files ?? [];
  const files = [...changes.files.filter(isWanted), ...earlier.filter((file) => !isWanted(file))];

  const plan = await planMerge(root, changesBetween(earlier, files), contents);
  // Any other write only takes back an earlier apply, which discards nothing of the user's.
  const changed = new Map(files.map((file) => [file.path, file]));
  const conflicts = [
    ...plan.conflicts,
    ...discardedEdits(
      root,
      plan.writes.filter(({ path }) => changed.has(path)),
    ),
    ...changes.skipped.filter(isWanted).map((file) => ({ path: file.path, why: whySkipped(file) })),
  ];
  if (conflicts.length === 0 && !check) {
    const failure = await carryOut(root, plan, contents);
    if (failure) conflicts.push(failure);
    else await recordApplied(lineage, root, { capturedAt, files });
  }
  if (conflicts.length > 0) return { folder: root, files: [], conflicts, warnings: [] };
  const warnings = plan.writes.flatMap(({ path }) => {
    const findings = changed.get(path)?.after?.findings;
    return findings ? describeQuarantine({ path, findings }) : [];
  });
  return { folder: root, files: filesOf(plan), conflicts, warnings };
}

function filesOf({ removals, writes }: Plan): Merged['files'] {
  const files: Merged['files'] = removals.map(({ path }) => ({ path, change: 'deleted' }));
  for (const { path, found, content } of writes)
    files.push({
      path,
      change: Buffer.isBuffer(content) ? 'merged' : found.type === 'file' ? 'modified' : 'added',
    });
  return files.sort((one, other) => (one.path < other.path ? -1 : 1));
}
