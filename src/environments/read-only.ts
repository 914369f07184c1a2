import type { Mount } from '../sandboxes/sandbox-spec.js';
import { printedBy, type ToolRunner } from '../sandboxes/tool-run.js';
import { WritError } from '../shared/errors.js';
import { parentsOf, WORKSPACE } from '../shared/fields.js';
import { matcherOf, matchesEverything, rootsOf } from '../shared/globs.js';
import { limits } from '../shared/limits.js';
import { offload, type Requester } from '../shared/threads/offload.js';

/** Prints the paths that are not symlinks, then an empty name as a separator, then the symlinks. */
const LIST = `for kind in '! -type l' '-type l'; do
  for root do [ ! -e "$root" ] || find "$root" $kind -print0 || exit; done
  printf '\\0'
done`;

function refuse(why: string): WritError {
  return new WritError('provision_failed', `workspace.readOnly ${why}.`);
}

/**
 * Returns the mounts that make the globs' matches read-only. Each folder above a match becomes a writable
 * mount, because a mount point cannot be renamed. Otherwise a workload could rename `src`, and create its own
 * `src/locked.js`.
 */
export async function readOnlyMountsFor(
  tools: ToolRunner,
  globs: string[],
  requester: Requester,
): Promise<Mount[]> {
  if (globs.some(matchesEverything)) return [{ path: WORKSPACE, writable: false }];
  const { names, links } = await listBelow(tools, rootsOf(globs));
  return mountsWithinTime(requester, globs, names, links);
}

const mountsWithinTime = offload(mountsAmong, {
  moduleUrl: import.meta.url,
  timeoutMs: limits.globMs,
  overLimit: {
    code: 'provision_failed',
    subject: 'Matching workspace.readOnly',
    advice: 'Use fewer globs, and none with !(...).',
  },
});

function mountsAmong(globs: string[], names: string[], links: string[]): Mount[] {
  const selectors = globs.map((glob) => ({ glob, matches: matcherOf(glob) }));
  const unmatched = selectors.find(({ matches }) => !names.some(matches));
  if (unmatched)
    throw refuse(`has ${unmatched.glob}, which matches no file or folder. Correct it, or drop it`);

  const isMatched = (path: string): boolean => selectors.some(({ matches }) => matches(path));
  const isOutermost = (path: string): boolean => isMatched(path) && !parentsOf(path).some(isMatched);
  const link = links.find(isOutermost);
  if (link) throw refuse(`matches the link ${link}, which could be replaced. Name its folder`);
  const locked = names.filter(isOutermost);
  const notUtf8 = locked.find((path) => path.includes('\ufffd'));
  if (notUtf8) throw refuse(`matches ${notUtf8}, whose name is not UTF-8. Name its folder`);
  const mounts = [
    ...[...new Set(locked.flatMap(parentsOf))].map((path) => ({ path, writable: true })),
    ...locked.map((path) => ({ path, writable: false })),
  ];
  if (mounts.length > limits.readOnlyPaths)
    throw refuse(
      `takes ${mounts.length} mounts, and the limit is ${limits.readOnlyPaths}. Name folders, not their files`,
    );
  return mounts.map(({ path, writable }) => ({ path: `${WORKSPACE}/${path}`, writable }));
}

async function listBelow(tools: ToolRunner, roots: string[]): Promise<Record<'names' | 'links', string[]>> {
  const args = roots.includes('.') ? ['.'] : roots.map((root) => `./${root}`);
  const { stdout, finished } = await tools({ script: LIST, args, overridePermissions: true });
  const lines = String(await printedBy(stdout)).split('\0');
  await finished;
  const paths = (part: string[]): string[] =>
    part.filter((line) => line.startsWith('./')).map((line) => line.slice(2));
  return { names: paths(lines.slice(0, lines.indexOf(''))), links: paths(lines.slice(lines.indexOf(''))) };
}
