import { isSafeNumber } from 'lossless-json';
import { visit } from 'yaml';
import { type ErrorCode, messageOf, WritError } from './errors.js';
import { shorten } from './text.js';
import { parseYaml } from './yaml.js';

/** Reads a YAML or JSON file's bytes into plain data. */
export function parseDocument(bytes: Uint8Array, code: ErrorCode, what: string): unknown {
  // Convert each CR to LF, because YAML counts a lone CR as a line break and this parser does not.
  const text = withoutJsonComments(decodeText(bytes, code, what).replace(/\r\n?/g, '\n'));
  try {
    const document = parseYaml(text, { merge: true, resolveKnownTags: false, logLevel: 'error' });
    if (document.errors[0]) throw pastingMistake(text) ?? slashComment(text) ?? document.errors[0];
    visit(document, {
      Scalar(key, { value, source = '', type, range }, path) {
        // Refuse a `//` or `/*` comment. YAML would read it as text, and join it to the key or document that
        // follows.
        const startsEntry = key === 'key' || path.length === 1;
        if (
          type === 'PLAIN' &&
          range &&
          (startsEntry || /\n\s*\/[/*]/.test(text.slice(range[0], range[1])))
        ) {
          const comment = slashComment(text, range[0], range[1]);
          if (comment) throw comment;
        }
        if (typeof value === 'number' && isRounded(value, source))
          throw new Error(`${source} has more digits than a number keeps; put it in quotes`);
      },
    });
    return document.toJS();
  } catch (cause) {
    const reason = shorten(messageOf(cause).trimEnd(), 600);
    throw new WritError(code, `${what} is not valid YAML or JSON: ${reason}`, { cause });
  }
}

/**
 * Matches a JSON string. The match is lazy, since a greedy loop over millions of escapes would overflow the
 * stack.
 */
const STRING = /"[^\n]*?(?<!\\)(?:\\\\)*"/.source;
const STRING_OR_COMMENT = new RegExp(`${STRING}|(//.*|/\\*[^]*?\\*/)`, 'g');

/** Replaces the comments in JSON with spaces. Text that is not JSON is unchanged: in YAML, `//` is data. */
export function withoutJsonComments(text: string): string {
  if (!/^\s*[[{/]/.test(text)) return text;
  const blanked = text.replace(STRING_OR_COMMENT, (match, comment) =>
    comment ? match.replace(/./g, ' ') : match,
  );
  try {
    // Test whether the rest is JSON. Ignore trailing commas, which are common and which the YAML parser
    // accepts.
    JSON.parse(blanked.replace(/,(?=\s*[\]}])/g, ''));
    return blanked;
  } catch {
    return text;
  }
}

/**
 * The error for a Markdown fence or a no-break space, which come with text copied from a web page or a chat.
 */
export function pastingMistake(text: string): Error | undefined {
  if (text.trimStart().startsWith('```'))
    return new Error('it begins with a Markdown fence; remove the ``` lines');
  const line = text.split('\n').findIndex((content) => /(^ *-?|:)\u00a0/.test(content)) + 1;
  return line > 0 ? new Error(`line ${line} has a no-break space; type a plain one`) : undefined;
}

/** The error for the first line in this range of the text that begins like a JavaScript comment. */
function slashComment(text: string, start = 0, end = text.length): Error | undefined {
  const found = /^[ \t]*\/(\/(?![\w.-]+\/)|\*(?!\S*\w))/m.exec(text.slice(start, end));
  if (!found) return undefined;
  const line = text.slice(0, start + found.index).split('\n').length;
  return new Error(`line ${line} has a comment that begins with a slash; begin it with # or remove it`);
}

function isRounded(value: number, source: string): boolean {
  if (/^0[xo]/.test(source)) return !Number.isSafeInteger(value);
  // YAML also allows a plus sign, and has .inf and .nan.
  return /\d/.test(source) && !isSafeNumber(source.replace(/^\+/, ''));
}

export function decodeText(bytes: Uint8Array, code: ErrorCode, what: string): string {
  try {
    return new TextDecoder('utf-8', { fatal: true }).decode(bytes);
  } catch (cause) {
    throw new WritError(code, `${what} is not UTF-8 text. Save it as UTF-8.`, { cause });
  }
}
