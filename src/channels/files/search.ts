import { posix } from 'node:path';
import { addAbortSignal } from 'node:stream';
import ignore, { type Ignore } from 'ignore';
import { contentOf } from '../../sandboxes/content.js';
import type { Output } from '../../sandboxes/output/output.js';
import type { ProcessSpec } from '../../sandboxes/process-spec.js';
import { printedBy } from '../../sandboxes/tool-run.js';
import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { withinWorkspace } from '../../shared/fields.js';
import { matcherOf } from '../../shared/globs.js';
import type { JsonObject } from '../../shared/json.js';
import { KiB, limits } from '../../shared/limits.js';
import { cancelledBeforeStart } from '../../shared/outcome.js';
import { shorten } from '../../shared/text.js';
import { offload } from '../../shared/threads/offload.js';
import type { ChannelContext, SandboxContext } from '../channel.js';
import { timeLimit } from '../common/time-limit.js';
import type { FilesPayloadOf, SearchMatch } from './action.js';
import { pageOf, readListing } from './pages.js';
import { filesScripts } from './scripts.js';

const SHOWN_CHARACTERS = 400;
const MAIN_THREAD_BYTES = 64 * KiB;
const NARROW_IT = 'Give a narrower path.';

/**
 * Prints the files at or below $1, an empty name, and then the name and text of each .gitignore that applies.
 * Git itself is not asked: it may be missing, and a repository's configuration can make it run any command.
 */
const WALK = `{
walk() { find "$root/." -mindepth 1 \\( -name .git -o -name node_modules \\) -prune -o -type f "$@"; }
show='for file do printf "%s\\000" "$file"; tr -d "\\000" <"$file"; printf "\\000"; done'
root=$1
if [ -f "$1" ]; then printf '%s\\000\\000' "$1"; exit; fi
walk -print0; printf '\\000'
walk -name .gitignore -exec sh -c "$show" sh {} +
while [ -n "$root" ]; do root=\${root%/*}; [ ! -f "$root/.gitignore" ] || sh -c "$show" sh "$root/.gitignore"; done
} 2>/dev/null | head -c ${limits.listingBytes}`;

const decoded = (name: RawName): string => posix.normalize(Buffer.from(name, RAW).toString());

/** Picks, from the output of `WALK`, the files that git would not ignore and that the glob matches. */
function selectFiles(walked: string, root: string, glob: string | undefined): RawName[] {
  const fields = walked.split('\0');
  const names = fields.slice(0, fields.indexOf(''));
  const rules = new Map<string, Ignore>();
  for (let at = names.length + 1; at + 1 < fields.length; at += 2) {
    const text = Buffer.from(fields[at + 1] ?? '', RAW).toString();
    const patterns = ignore({ ignorecase: false, allowRelativePaths: true }).add(text);
    rules.set(posix.dirname(decoded(fields[at] ?? '')), patterns);
  }
  /** The nearest .gitignore that has a rule for the path decides. A folder's path ends in a slash. */
  const isIgnoredItself = (path: string): boolean => {
    for (let folder = posix.dirname(path); folder !== '/'; folder = posix.dirname(folder)) {
      const verdict = rules.get(folder)?.test(path.slice(folder.length + 1));
      if (verdict?.ignored || verdict?.unignored) return verdict.ignored;
    }
    return false;
  };
  // The caller named this folder, so the rules from above it must not hide everything in it.
  if (isIgnoredItself(`${root}/`))
    for (const folder of rules.keys()) if (folder.length < root.length) rules.delete(folder);
  const folders = new Map([[root, false]]);
  const isInIgnoredFolder = (path: string): boolean => {
    const folder = posix.dirname(path);
    if (!folders.has(folder)) folders.set(folder, isInIgnoredFolder(folder) || isIgnoredItself(`${folder}/`));
    return folders.get(folder) === true;
  };
  const matches = glob && matcherOf(glob.includes('/') ? glob : `**/${glob}`);
  const isWanted = (path: string): boolean =>
    path === root ||
    (!isInIgnoredFolder(path) && !isIgnoredItself(path) && (!matches || matches(posix.relative(root, path))));
  return names.filter((name) => isWanted(decoded(name))).sort();
}

const selectWithinTime = offload(selectFiles, {
  moduleUrl: import.meta.url,
  timeoutMs: limits.globMs,
  isLarge: ([walked]) => walked.length > MAIN_THREAD_BYTES,
  overLimit: { code: 'file_error', subject: 'Choosing the files to search', advice: NARROW_IT },
});

async function walk(root: string, context: SandboxContext): Promise<string> {
  const { sandbox, timeoutMs, cancelled, interrupted } = context;
  const signal = timeLimit(timeoutMs, cancelled, interrupted);
  const { stdout, finished } = await sandbox.provider.tool(sandbox.id, { script: WALK, args: [root] });
  const walked = await printedBy(addAbortSignal(signal, stdout)).catch((error) => {
    if (!signal.aborted || interrupted.aborted) throw error;
    if (cancelled.aborted) throw cancelledBeforeStart();
    throw new WritError('timeout', `Listing the files to search took too long. ${NARROW_IT}`);
  });
  await finished;
  if (walked.length >= limits.listingBytes)
    throw new WritError('output_limit', `There are too many files to search. ${NARROW_IT}`);
  return walked.toString(RAW);
}

/** Rewrites the commonest Perl syntax that a POSIX extended expression would silently read as something else. */
function asExtended(pattern: string): string {
  const classes: Record<string, string> = { '\\d': '0-9', '\\s': '[:space:]', '\\w': '[:alnum:]_' };
  return pattern.replace(/\\.|\[(?:\\.|[^\\\]])+\]|\(\?:/g, (token) => {
    if (token.startsWith('[')) return token.replace(/\\./g, (pair) => classes[pair] ?? pair);
    if (token === '(?:') return '(';
    return classes[token] ? `[${classes[token]}]` : token;
  });
}

/** Chooses the files in the worker, and leaves the pattern to `grep`, under the sandbox's limits. */
export async function planSearch(
  { pattern, literal, ignoreCase, glob }: FilesPayloadOf<'search'>,
  root: string,
  context: SandboxContext,
): Promise<ProcessSpec> {
  const names = await selectWithinTime(context.requester, await walk(root, context), root, glob);
  const stdin = contentOf(Buffer.from(names.map((name) => `${name}\0`).join(''), RAW));
  if (pattern === undefined) return { program: { utility: filesScripts.findNames, args: [root] }, stdin };
  const args = [root, pattern, ignoreCase ? '-i' : '', literal ? '-F' : '', String(limits.listingBytes)];
  return { program: { utility: filesScripts.grep, args: [...args, asExtended(pattern)] }, stdin };
}

function* matchesIn(text: string, hasLines: boolean): Generator<SearchMatch> {
  let last = { name: '', path: '' };
  for (const [, name = '', line, found = ''] of text.matchAll(
    hasLines ? /([^\0]+)\0(\d+):([^\n]*)\n/gy : /([^\0]+)\0/gy,
  )) {
    if (name !== last.name) last = { name, path: withinWorkspace(name) ?? posix.normalize(name) };
    const { path } = last;
    yield hasLines
      ? { path, line: Number(line), text: shorten(found.replace(/\r$/, ''), SHOWN_CHARACTERS) }
      : { path };
  }
}

/** `complaint` is what `grep` printed on stderr. */
export async function pageOfMatches(
  payload: FilesPayloadOf<'search'>,
  complaint: string,
  output: Output,
  context: ChannelContext,
): Promise<JsonObject> {
  const { text, isClipped } = await readListing(output);
  const matches = matchesIn(text, payload.pattern !== undefined);
  // If grep gave up on a file, as when the pattern backtracks too much, the matches are incomplete too.
  const { items, ...page } = pageOf(matches, payload, isClipped || complaint !== '', context);
  return { matches: items, ...page };
}
