import { diffArrays } from 'diff';
import { isBinary } from '../../shared/changes/change-set.js';

const DIFF_TIMEOUT_MS = 10_000;

/** Replaces the base's lines from `start` up to `end`. */
interface Edit {
  start: number;
  end: number;
  lines: string[];
}

/** Latin-1 keeps every byte, whatever the file's real encoding. */
const linesOf = (content: Buffer): string[] => content.toString('latin1').match(/[^\n]*\n|[^\n]+/g) ?? [];

function editsOf(base: string[], changed: string[]): Edit[] | undefined {
  const parts = diffArrays(base, changed, { timeout: DIFF_TIMEOUT_MS });
  if (!parts) return undefined;
  const edits: Edit[] = [];
  let at = 0;
  for (const { added, removed, value } of parts) {
    const end = added ? at : at + value.length;
    if (added || removed) {
      const earlier = edits.at(-1)?.end === at ? edits.pop() : undefined;
      edits.push({
        start: earlier?.start ?? at,
        end,
        lines: (earlier?.lines ?? []).concat(added ? value : []),
      });
    }
    at = end;
  }
  return edits;
}

/** The base's lines from `start` up to `end`, with these edits made. */
function edited(base: string[], start: number, end: number, edits: Edit[]): string {
  let [text, at] = ['', start];
  for (const edit of edits) {
    text += base.slice(at, edit.start).join('') + edit.lines.join('');
    at = edit.end;
  }
  return text + base.slice(at, end).join('');
}

/**
 * Merges two versions of a text three ways. Returns undefined for a conflict. As in git, edits conflict if they
 * differ and touch the same or neighbouring lines, and binary files always conflict.
 */
export function mergeText(base: Buffer, ours: Buffer, theirs: Buffer): Buffer | undefined {
  if ([base, ours, theirs].some(isBinary)) return undefined;
  const lines = linesOf(base);
  const [own, other] = [editsOf(lines, linesOf(ours)), editsOf(lines, linesOf(theirs))];
  if (!own || !other) return undefined;

  const regions: { start: number; end: number; edits: Edit[] }[] = [];
  for (const edit of [...own, ...other].sort((a, b) => a.start - b.start)) {
    const last = regions.at(-1);
    if (!last || edit.start > last.end) regions.push({ start: edit.start, end: edit.end, edits: [edit] });
    else {
      last.end = Math.max(last.end, edit.end);
      last.edits.push(edit);
    }
  }
  const ownEdits = new Set(own);
  const merged: Edit[] = [];
  for (const { start, end, edits } of regions) {
    const sides = [edits.filter((edit) => ownEdits.has(edit)), edits.filter((edit) => !ownEdits.has(edit))];
    const texts = new Set(
      sides.filter((side) => side.length > 0).map((side) => edited(lines, start, end, side)),
    );
    if (texts.size > 1) return undefined;
    merged.push({ start, end, lines: [...texts] });
  }
  return Buffer.from(edited(lines, 0, lines.length, merged), 'latin1');
}
