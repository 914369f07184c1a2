export interface Token {
  /** `executable` is a comment such as `/*!50700 …`, which the server may run as SQL. */
  kind: 'word' | 'quoted-name' | 'string' | 'symbol' | 'executable';
  text: string;
  /** Whether white space or a comment comes before it. */
  isSpaced: boolean;
}

const WORD = /[\w$@\u0080-\uffff]+/y;
const SYMBOL = /\|\||&&|./sy;
/** `--` starts a comment only before white space or a control character. */
const SPACE_OR_LINE_COMMENT = /[ \t-\r]+|(?:#|--(?![!-~\u0080-\uffff]))[^\n]*/y;

/**
 * Splits a statement as MySQL and MariaDB do by default. The driver refuses a statement that its session's
 * `sql_mode` or character set would split differently.
 */
export function* tokensOf(statement: string): Generator<Token> {
  let isSpaced = false;
  for (let at = 0; at < statement.length; ) {
    const [kind, end] = scan(statement, at);
    if (kind) yield { kind, text: statement.slice(at, end), isSpaced };
    isSpaced = !kind;
    at = end;
  }
}

/** A word in lower case, a symbol as it is, and a placeholder for anything else. */
export const wordOf = ({ kind, text }: Token): string =>
  kind === 'word' || kind === 'symbol' ? text.toLowerCase() : `<${kind}>`;

/** The first tokens of a statement as `wordOf` gives them, separated by spaces. */
export function openingOf(statement: string, count = 5): string {
  const words: string[] = [];
  for (const token of tokensOf(statement)) if (words.push(wordOf(token)) === count) break;
  return words.join(' ');
}

/** The kind and end of what starts at `at`. White space and ordinary comments have no kind. */
function scan(text: string, at: number): [Token['kind'] | undefined, number] {
  const endOf = (pattern: RegExp): number => {
    pattern.lastIndex = at;
    return pattern.test(text) ? pattern.lastIndex : 0;
  };
  const first = text[at];
  if (first === "'" || first === '"' || first === '`')
    return [first === '`' ? 'quoted-name' : 'string', endOfQuoted(text, at)];
  if (text.startsWith('/*', at)) {
    const close = text.indexOf('*/', at + 2);
    const isExecutable = /^M?!/i.test(text.slice(at + 2, at + 4));
    return [isExecutable ? 'executable' : undefined, close === -1 ? text.length : close + 2];
  }
  const space = endOf(SPACE_OR_LINE_COMMENT);
  if (space) return [undefined, space];
  const word = endOf(WORD);
  return word ? ['word', word] : ['symbol', endOf(SYMBOL)];
}

function endOfQuoted(text: string, start: number): number {
  const quote = text[start];
  for (let at = start + 1; at < text.length; at++) {
    if (text[at] === '\\' && quote !== '`') at++;
    else if (text[at] === quote && text[++at] !== quote) return at;
  }
  return text.length;
}

const BEYOND_SESSION =
  /^(@@)?(global|persist|persist_only|statement|password|role|default|authorization|resource|names|char|character|charset|character_set_\w+|sql_mode|max_error_count|autocommit|completion_type|transaction|(tx|transaction)_read_only)$/;

/** Whether the statement sets only variables of its own session, and none that changes how SQL is read or committed. */
export function isSessionSetting(statement: string): boolean {
  if (!/^set /.test(openingOf(statement, 2))) return false;
  let [depth, isInValue] = [0, false];
  for (const token of tokensOf(statement)) {
    const word = wordOf(token);
    if (token.kind === 'executable' || (!isInValue && (word.startsWith('<') || BEYOND_SESSION.test(word))))
      return false;
    if (word === '(' || word === ')') depth += word === '(' ? 1 : -1;
    if (depth === 0 && (word === '=' || word === ',')) isInValue = word === '=';
  }
  return true;
}
