const TRANSACTION_CONTROL =
  /^(begin|start|commit|end|rollback|abort|savepoint|release|prepare transaction|set( local| session)? (transaction|(session )?characteristics))\b/;
const WORDS_READ = 4;

/**
 * Why Writ refuses a statement, if it does. Only the start is checked: the server refuses a second statement.
 */
export function findStatementFlaw(statement: string): string | undefined {
  const words = firstWords(statement);
  if (!words) return 'holds no statement';
  if (TRANSACTION_CONTROL.test(words)) {
    return 'is transaction control. Writ opens and ends the transaction; give several statements as a list';
  }
  return /^copy\b/.test(words) ? 'is a COPY. Use SELECT with format: csv, or INSERT with params' : undefined;
}

/** The first words in lower case, skipping white space, comments and empty statements as PostgreSQL does. */
export function firstWords(statement: string): string {
  const token = /([\s;]+|--[^\n\r]*)|(\/\*)|(\w+|.)/sy;
  const words: string[] = [];
  for (let found = token.exec(statement); found && words.length < WORDS_READ; found = token.exec(statement)) {
    const [, , comment, word] = found;
    if (comment) token.lastIndex = endOfComment(statement, token.lastIndex);
    if (word) words.push(word.toLowerCase());
  }
  return words.join(' ');
}

/** The offset just after a block comment. PostgreSQL's block comments nest. */
function endOfComment(statement: string, from: number): number {
  const edge = Object.assign(/\/\*|\*\//g, { lastIndex: from });
  for (let depth = 1; depth > 0; ) {
    const found = edge.exec(statement);
    if (!found) return statement.length;
    depth += found[0] === '/*' ? 1 : -1;
  }
  return edge.lastIndex;
}
