/** One line of a hunk: context (a space), removed (`-`) or added (`+`). */
export interface HunkLine {
  sign: ' ' | '-' | '+';
  text: string;
  /** Followed by `\ No newline at end of file`. */
  lacksNewline?: boolean;
}

export interface Hunk {
  /** The line number in the header, if it has one. */
  oldStart?: number;
  /** The text after a header with no numbers, as in `@@ def total():`. The hunk lies below that line. */
  anchor?: string;
  lines: HunkLine[];
  /** Whether the hunk is as `diff` prints it, with a sign on every line and the right counts. */
  isWellFormed: boolean;
}

const NUMBERED = /^@@ -(\d+)(?:,(\d+))? \+\d+(?:,(\d+))? @@/;
/** What ends a hunk: a code fence, the next file of a git diff, or a marker of the `apply_patch` format. */
const END_OF_HUNK = /^(```|diff --git |\*\*\* (Begin Patch|End Patch|End of File|\w+ File:))/;
const FILE_MARKER = /^(diff --git |\*\*\* \w+ File:)/;

/** How many of the lines the header's counts cover, or undefined if no number of them adds up. */
function countedLength(header: string, lines: string[]): number | undefined {
  const [numbered, , oldCount = '1', newCount = '1'] = NUMBERED.exec(header) ?? [];
  if (!numbered) return undefined;
  let [oldLeft, newLeft, length] = [Number(oldCount), Number(newCount), 0];
  for (const line of lines) {
    if (!line.startsWith('\\')) {
      if (oldLeft === 0 && newLeft === 0) break;
      if (!/^([ +-]|$)/.test(line)) return undefined;
      if (!line.startsWith('+')) oldLeft--;
      if (!line.startsWith('-')) newLeft--;
    }
    length++;
  }
  return oldLeft === 0 && newLeft === 0 ? length : undefined;
}

const isFileHeader = (lines: string[], at: number): boolean =>
  lines[at]?.startsWith('--- ') === true && lines[at + 1]?.startsWith('+++ ') === true;

/** Splits the lines after a header into the hunk's own, and what follows the hunk. */
function splitBody(header: string, lines: string[]): { body: string[]; rest: string[]; isCounted: boolean } {
  const counted = countedLength(header, lines);
  const found = lines.findIndex(
    (line, at) => at >= (counted ?? 0) && (END_OF_HUNK.test(line) || isFileHeader(lines, at)),
  );
  const end = found < 0 ? lines.length : found;
  // Trust the counts only if they leave no change out. `-- ` begins the signature of `git format-patch`.
  const surplus = lines.slice(counted, end);
  const isCounted = counted !== undefined && !surplus.some((line) => /^[ +-]/.test(line) && line !== '-- ');
  const body = lines.slice(0, isCounted ? counted : end);
  while (!isCounted && body.at(-1) === '') body.pop();
  return { body, rest: lines.slice(end), isCounted };
}

function toHunk(header: string, body: string[], isWellFormed: boolean): Hunk {
  const lines: HunkLine[] = [];
  for (const line of body) {
    const [sign, last] = [line[0], lines.at(-1)];
    if (line.startsWith('\\ ') && last) last.lacksNewline = true;
    else if (sign === ' ' || sign === '-' || sign === '+') lines.push({ sign, text: line.slice(1) });
    else lines.push({ sign: ' ', text: line });
  }
  const oldStart = /^@@ -(\d+)/.exec(header)?.[1];
  if (oldStart) return { oldStart: Number(oldStart), lines, isWellFormed };
  const anchor = header.replace(/^@@[ .]*(@@)?/, '').trim();
  return { anchor: anchor || undefined, lines, isWellFormed };
}

/**
 * Reads a unified diff as models write it: line numbers and counts may be wrong or missing, and context lines
 * may lack their leading space. `files` counts the files that the diff names.
 */
export function parseHunks(diff: string): { hunks: Hunk[]; files: number } {
  const lines = diff.replace(/\r?\n$/, '').split(/\r?\n/);
  // The `apply_patch` format needs no header before a file's first hunk.
  const marker = lines.findIndex((line) => /^\*\*\* (Update|Add) File:/.test(line));
  if (marker >= 0 && !lines[marker + 1]?.startsWith('@@')) lines.splice(marker + 1, 0, '@@');
  const starts = lines.flatMap((line, at) => (line.startsWith('@@') ? at : []));
  const between = [lines.slice(0, starts[0])];
  const hunks = starts.map((start, at) => {
    const header = lines[start] ?? '';
    const { body, rest, isCounted } = splitBody(header, lines.slice(start + 1, starts[at + 1]));
    between.push(rest);
    return toHunk(header, body, isCounted);
  });
  const outside = between.flat();
  const files = Math.max(
    outside.filter((line) => FILE_MARKER.test(line)).length,
    outside.filter((_, at) => isFileHeader(outside, at)).length,
  );
  return { hunks: hunks.filter((hunk) => hunk.lines.length > 0), files };
}
