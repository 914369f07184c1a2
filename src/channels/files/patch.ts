import { applyPatch } from 'diff';
import { type Hunk, type HunkLine, parseHunks } from './hunks.js';
import { lineEndOf, listOfLines, refusal } from './text-change.js';

/** The ways to compare a hunk's lines with the file's, strictest first. */
const COMPARISONS: ((line: string) => string)[] = [
  (line) => line.replace(/\r?\n$/, ''),
  (line) => line.trimEnd(),
  (line) => line.trim(),
];
const BYTE_ORDER_MARK = '\ufeff';

/** Why one hunk cannot be applied. */
class Misfit extends Error {}

const oldLinesOf = ({ lines }: Hunk): HunkLine[] => lines.filter(({ sign }) => sign !== '+');
const indentOf = (line: string): string => line.slice(0, line.length - line.trimStart().length);

/**
 * Finds the index of the hunk's first line. `views` has the file's lines for each comparison. Where the hunk
 * fits in several places, only its line number or its anchor can choose between them.
 */
function locate(hunk: Hunk, views: string[][]): number {
  const { oldStart, anchor } = hunk;
  const old = oldLinesOf(hunk);
  const trimmed = views.at(-1) ?? [];
  if (old.length === 0) {
    if (trimmed.length === 0) return 0;
    if (hunk.isWellFormed && oldStart !== undefined && oldStart <= trimmed.length) return oldStart;
    throw new Misfit('has no context lines to place it by. Add some');
  }
  const anchors = trimmed.flatMap((line, at) => (line === anchor ? at : []));
  for (const [level, normalise] of COMPARISONS.entries()) {
    const file = views[level] ?? [];
    const wanted = old.map(({ text }) => normalise(text));
    const fitsAt = (start: number): boolean => wanted.every((line, at) => file[start + at] === line);
    if (oldStart !== undefined && fitsAt(oldStart - 1)) return oldStart - 1;
    const places = file.flatMap((_, start) => (fitsAt(start) ? start : []));
    const below = anchors.length === 1 ? places.find((start) => start >= Number(anchors[0])) : undefined;
    if (below !== undefined) return below;
    if (places.length > 1)
      throw new Misfit(`fits at ${listOfLines(places.map((start) => start + 1))}. Add context lines`);
    if (places[0] !== undefined) return places[0];
  }
  const present = new Set(trimmed);
  const absent = hunk.lines.findIndex(({ sign, text }) => sign !== '+' && !present.has(text.trim()));
  const detail = absent < 0 ? '' : ` (its line ${absent + 1} is nowhere in the file)`;
  throw new Misfit(`does not match${detail}. Read the file and make the diff again`);
}

/**
 * Returns a function that gives an added line the file's indentation, for a hunk that is indented differently.
 * Indentation can change what code means, so an unclear case is refused.
 */
function reindenter(old: HunkLine[], found: string[]): (text: string) => string {
  const pairs = old.flatMap(({ text }, at) =>
    text.trim() ? { given: indentOf(text), actual: indentOf(found[at] ?? '') } : [],
  );
  const [first] = pairs;
  if (!first || pairs.every(({ given, actual }) => given === actual)) return (text) => text;
  const shift = first.actual.slice(0, Math.max(first.actual.length - first.given.length, 0));
  const isShifted = pairs.every(({ given, actual }) => shift + given === actual);
  return (text) => {
    if (!text.trim()) return text;
    if (isShifted) return shift + text;
    const [indent, other] = new Set(
      pairs.filter(({ given }) => given === indentOf(text)).map(({ actual }) => actual),
    );
    if (indent === undefined || other !== undefined)
      throw new Misfit('is indented differently from the file. Read the file and make the diff again');
    return indent + text.trimStart();
  };
}

/** The lines that replace `found`. Context lines are taken from the file, so that they never change. */
function replacementOf(hunk: Hunk, found: string[], lineEnd: string): string[] {
  const reindent = reindenter(oldLinesOf(hunk), found);
  let at = 0;
  return hunk.lines.flatMap(({ sign, text }) => {
    if (sign === '+') return reindent(text) + lineEnd;
    const line = found[at++] ?? '';
    return sign === ' ' ? line : [];
  });
}

function applyTolerantly(path: string, current: string, hunks: Hunk[]): string {
  const lineEnd = lineEndOf(current);
  const isOpenEnded = current !== '' && !current.endsWith('\n');
  const lines = (isOpenEnded ? current + lineEnd : current).match(/[^\n]*\n/g) ?? [];
  const views = COMPARISONS.map((normalise) => lines.map(normalise));
  const changes = hunks.map((hunk, index) => {
    try {
      const start = locate(hunk, views);
      const end = start + oldLinesOf(hunk).length;
      return { hunk, start, end, replacement: replacementOf(hunk, lines.slice(start, end), lineEnd) };
    } catch (error) {
      throw error instanceof Misfit ? refusal(path, `hunk ${index + 1} ${error.message}`) : error;
    }
  });
  let [patched, done, lacksNewline] = ['', 0, isOpenEnded];
  for (const { hunk, start, end, replacement } of changes.sort((a, b) => a.start - b.start)) {
    if (start < done) throw refusal(path, `two hunks overlap at line ${start + 1}. Make one hunk of them`);
    patched += lines.slice(done, start).join('') + replacement.join('');
    done = end;
    const marked = hunk.lines.filter((line) => line.lacksNewline);
    if (end === lines.length && marked.length > 0) lacksNewline = marked.some(({ sign }) => sign !== '-');
  }
  patched += lines.slice(done).join('');
  return lacksNewline ? patched.replace(/\r?\n$/, '') : patched;
}

function applyExactly(current: string, diff: string): string | false {
  try {
    return applyPatch(current, diff);
  } catch {
    return false;
  }
}

/** Applies a unified diff of one file: exactly if it can, and otherwise as far as its meaning is clear. */
export function applyDiff(path: string, current: string, diff: string): string {
  const { hunks, files } = parseHunks(diff);
  if (hunks.length === 0 || files > 1)
    throw refusal(path, 'the content must be a unified diff of one file. For several, run `git apply`');
  // The library gets only well-formed hunks, because it can silently drop lines that a wrong count leaves out.
  const exact = hunks.every(({ isWellFormed }) => isWellFormed) && applyExactly(current, diff);
  if (exact !== false) return exact;
  const mark = current.startsWith(BYTE_ORDER_MARK) && !diff.includes(BYTE_ORDER_MARK) ? BYTE_ORDER_MARK : '';
  return mark + applyTolerantly(path, current.slice(mark.length), hunks);
}
