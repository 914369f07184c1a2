// What the driver needs to know from the whole text of a statement, which can be megabytes long.

import { isSessionSetting, openingOf, tokensOf, wordOf } from '../../../request/sql/mysql-tokens.js';
import { offload } from '../../../shared/threads/offload.js';

const READS = /^(select|with|values|table|show|describe|desc|explain|do|\()( |$)/;

export interface Names {
  /** Every word and quoted name in the statement, in lower case. */
  all: Set<string>;
  /** Some of those, among them every column that the statement assigns. */
  assigned: Set<string>;
  hasOnDuplicateKey: boolean;
}

/** For each statement, whether a read-only transaction is enough to keep it from writing. */
function findReads(statements: string[]): boolean[] {
  return statements.map((statement) =>
    READS.test(openingOf(statement)) ? !mayWriteFile(statement) : isSessionSetting(statement),
  );
}

/** A read-only transaction does not stop SELECT … INTO OUTFILE. */
function mayWriteFile(statement: string): boolean {
  if (!/outfile|dumpfile/i.test(statement)) return false;
  let previous = '';
  for (const token of tokensOf(statement)) {
    const word = wordOf(token);
    // The server also reads `1e0INTO` as a number and INTO.
    if (token.kind === 'executable' || (previous.endsWith('into') && /^(outfile|dumpfile)$/.test(word)))
      return true;
    previous = word;
  }
  return false;
}

function findNames(statement: string): Names {
  const names: string[] = [];
  for (const { kind, text } of tokensOf(statement)) {
    if (kind === 'word') names.push(text.toLowerCase());
    else if (kind === 'quoted-name' || text.startsWith('"')) names.push(text.slice(1, -1).toLowerCase());
  }
  const afterSet = names.slice(names.indexOf(names[0] === 'insert' ? 'update' : 'set') + 1);
  const end = afterSet.includes('select') ? -1 : afterSet.lastIndexOf('where');
  return {
    all: new Set(names),
    assigned: new Set(end === -1 ? afterSet : afterSet.slice(0, end)),
    hasOnDuplicateKey: names.some((name, at) => name === 'duplicate' && names[at + 1] === 'key'),
  };
}

const options = {
  moduleUrl: import.meta.url,
  overLimit: { code: 'invalid_request', subject: 'Reading the SQL', advice: 'Pass long values in params.' },
} as const;

export const readsAmong = offload(findReads, options);
export const namesIn = offload(findNames, options);
