import { limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import type { FilesPayloadOf } from './action.js';
import { lineEndOf, listOfLines, refusal } from './text-change.js';

type Edit = Pick<FilesPayloadOf<'edit'>, 'oldText' | 'newText' | 'replaceAll'>;

/** Enough occurrences to show the caller where they are. */
const MAX_LOCATED = 20;

/** The lines on which the first occurrences begin. Occurrences may overlap. */
function linesWith(text: string, wanted: string): number[] {
  const lines: number[] = [];
  let [line, counted] = [1, 0];
  for (
    let at = text.indexOf(wanted);
    at >= 0 && lines.length < MAX_LOCATED;
    at = text.indexOf(wanted, at + 1)
  ) {
    line += text.slice(counted, at).split('\n').length - 1;
    counted = at;
    lines.push(line);
  }
  return lines;
}

function whyAbsent(current: string, oldText: string): string {
  const withoutSpaces = (text: string): string => text.replace(/[^\S\n]+/g, '');
  const wanted = withoutSpaces(oldText).trim();
  const similar = wanted ? linesWith(withoutSpaces(current), wanted) : [];
  return similar.length > 0
    ? `oldText differs in whitespace from the text at ${listOfLines(similar)}. Copy that text exactly`
    : 'oldText is not in it. Read the file, and copy the text exactly';
}

/** Replaces exact text, which must occur once unless `replaceAll` is set. */
export function applyEdit(path: string, current: string, edit: Edit): { text: string; replacements: number } {
  // A model writes LF even when it has read CRLF.
  const isCrlf = lineEndOf(current) === '\r\n' && !edit.oldText.includes('\r');
  const asInFile = (text: string): string => (isCrlf ? text.replace(/\r?\n/g, '\r\n') : text);
  const [oldText, newText] = [asInFile(edit.oldText), asInFile(edit.newText)];
  const lines = linesWith(current, oldText);
  if (lines.length === 0) throw refusal(path, whyAbsent(current, oldText));
  if (lines.length > 1 && !edit.replaceAll)
    throw refusal(
      path,
      `oldText occurs more than once, at ${listOfLines(lines)}. Include more of the text around it, or set replaceAll`,
    );
  const parts = current.split(oldText);
  const replacements = parts.length - 1;
  if (current.length + replacements * (newText.length - oldText.length) > limits.patchedFileBytes)
    throw refusal(path, `it would grow past ${formatBytes(limits.patchedFileBytes)}. Use a command`);
  return { text: parts.join(newText), replacements };
}
