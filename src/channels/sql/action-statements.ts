const TRANSACTION_CONTROL =
  /^(begin|start|commit|end|rollback|abort|savepoint|release|prepare transaction|set( local| session)? (transaction|(session )?characteristics))\b/;
const WORDS_READ = 4;

/** Why Writ will not run a statement. The server refuses a second statement in the same text. */
export function findStatementFlaw(statement: string): string | undefined {
  const words = firstWords(statement);
  if (!words) return 'holds no statement';
  if (TRANSACTION_CONTROL.test(words)) {
    return 'is transaction control. Writ opens and ends the transaction; give several statements as a list';
  }
  return /^copy\b/.test(words) ? 'is a COPY. Use SELECT with format: csv, or INSERT with params' : undefined;
}

/** In lower case, as PostgreSQL reads them: past white space, comments and empty statements. */
function firstWords(statement: string): string {
  const token = /([\s;]+|--[^\n\r]*)|(\/\*)|(\w+|.)/sy;
  const words: string[] = [];
  for (let found = token.exec(statement); found && words.length < WORDS_READ; found = token.exec(statement)) {
    const [, , comment, word] = found;
    if (comment) token.lastIndex = endOfComment(statement, token.lastIndex);
    if (word) words.push(word.toLowerCase());
  }
  return words.join(' ');
}

/** Block comments nest. */
function endOfComment(statement: string, from: number): number {
  const edge = Object.assign(/\/\*|\*\//g, { lastIndex: from });
  for (let depth = 1; depth > 0; ) {
    const found = edge.exec(statement);
    if (!found) return statement.length;
    depth += found[0] === '/*' ? 1 : -1;
  }
  return edge.lastIndex;
}
