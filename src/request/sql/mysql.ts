// Judges MySQL and MariaDB statements with Apache DataFusion's SQL parser. Importing this file loads the parser.

import { init, ParserError, parse } from '@guanmingchiu/sqlparser-ts';
import { offload } from '../../shared/threads/offload.js';
import { verdictOnDelete, verdictOnUpdate } from './mysql-rows.js';
import { isSessionSetting, type Token, tokensOf, wordOf } from './mysql-tokens.js';
import { findAll } from './syntax-tree.js';
import { hides, overLimit, unparsed, uses } from './verdicts.js';

await init();

/** Statements whose grammar has no place for a destructive one. The parser knows only some of their forms. */
const HARMLESS =
  /^(select|show|do|(analyze|optimize|check|checksum) (local |no_write_to_binlog )?tables?|create (unique |fulltext |spatial )?index) /;
/** Statements that run, or store for later, SQL that Writ does not read. */
const OPAQUE = /^(call|execute|prepare|create (procedure|function|trigger|event|definer))\b/;
/** The parser's types of statement that are judged by the UPDATE and DELETE in them, if any. */
const KNOWN =
  /^(Query|Insert|Update|Delete|Explain|ExplainTable|AlterTable|AlterView|RenameTable|Grant|Revoke|Create(Table|View|Index|Database|Schema|Sequence|Role|User)|Commit|Rollback)$/;

/** Spellings that the parser gives another precedence than the server does. XOR is judged as strictly as OR. */
const RESPELLED = new Map([
  ['||', ' OR '],
  ['xor', ' OR '],
  ['&&', ' AND '],
  ['div', ' / '],
]);

/** For each statement, why it is a hazard, or undefined if it is not. */
function judgeMysql(statements: string[]): (string | undefined)[] {
  return statements.map((statement) => {
    try {
      return verdictOn(statement);
    } catch (error) {
      // Any other failure, such as a stack overflow, leaves the parser broken. A RangeError ends this thread.
      if (error instanceof ParserError && !error.message.startsWith('sql parser error'))
        throw new RangeError(error.message);
      return unparsed(error);
    }
  });
}

// Always on a thread, because the parser backtracks: a short statement can take long.
export const judge = offload(judgeMysql, { moduleUrl: import.meta.url, isLarge: () => true, overLimit });

function verdictOn(statement: string): string | undefined {
  const tokens = [...tokensOf(statement)];
  if (tokens.some(({ kind }) => kind === 'executable')) return hides('an executable comment');
  const words = tokens.map(wordOf);
  while (words.at(-1) === ';') words.pop();
  if (words.includes(';') && words[0] !== 'create') return unparsed('it holds several statements');
  const text = `${words.join(' ')} `;

  if (words[0] === 'drop' || words[0] === 'truncate') return uses(words[0].toUpperCase());
  if (/^create or replace (?!view |algorithm |sql )/.test(text))
    return uses('CREATE OR REPLACE, which drops');
  // IGNORE deletes the rows that a new unique key would refuse.
  if (/^alter (online )?ignore /.test(text)) return uses('ALTER IGNORE');
  // The `s` flag is needed: a name may hold U+2028, which ends a line for JavaScript but not for the server.
  const removal =
    /^alter .*? (drop(?! default )|truncate(?= partition )|discard(?= tablespace | partition )) /s.exec(text);
  if (removal) return uses(`ALTER … ${removal[1]?.toUpperCase()}`);
  const opaque = OPAQUE.exec(text);
  if (opaque) return hides(opaque[0].toUpperCase());
  if (words[0] === 'set')
    return isSessionSetting(statement) ? undefined : hides('a SET of more than session variables');
  if (HARMLESS.test(text) && !words.includes(';')) return undefined;

  const tree = parse(respell(tokens), 'mysql');
  const unknown = tree.find((node) => !KNOWN.test(String(Object.keys(node)[0])));
  if (unknown || tree.length !== 1) return hides(words.slice(0, 2).join(' ').toUpperCase());
  return [
    ...findAll(tree, 'Update').map(verdictOnUpdate),
    ...findAll(tree, 'Delete').map(verdictOnDelete),
  ].find(Boolean);
}

/**
 * Writes the statement without comments and escapes, so that the parser splits it as the server does, and in forms
 * that the parser knows.
 */
function respell(tokens: Token[]): string {
  let place: 'modifiers' | 'tables' | 'elsewhere' = 'elsewhere';
  let [command, depth] = ['', 0];
  return tokens
    .map((token) => {
      const word = wordOf(token);
      if (word === '(' || word === ')') depth += word === '(' ? 1 : -1;
      if (place === 'modifiers' && ['low_priority', 'quick', 'ignore'].includes(word)) return '';
      if (place === 'modifiers') place = command === 'update' ? 'tables' : 'elsewhere';
      if (depth === 0 && word === 'set') place = 'elsewhere';
      if (
        depth === 0 &&
        !command &&
        ['update', 'delete', 'insert', 'replace', 'create', 'alter'].includes(word)
      )
        [command, place] = [word, word === 'update' || word === 'delete' ? 'modifiers' : 'elsewhere'];
      if (depth === 0 && place === 'tables' && word === ',') return ' CROSS JOIN ';
      const text = token.kind === 'string' ? plainString(token.text) : (RESPELLED.get(word) ?? token.text);
      return token.isSpaced ? ` ${text}` : text;
    })
    .join('')
    .replaceAll('--', '- - ');
}

const plainString = (quoted: string): string =>
  `'${quoted.slice(1, -1).replace(/[\\'"]/g, (character) => `#${character.charCodeAt(0)}`)}'`;
