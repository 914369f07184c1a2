// Searches what a stack has stored, for tests of leaks and of erasure.

import { join } from 'node:path';
import { constants, inflateSync } from 'node:zlib';
import { compress } from '../../dist/stores/ledger/database/compression.js';
import { DICTIONARY } from '../../dist/stores/ledger/database/compression-dictionary.js';
import { readIfExists } from '../../dist/stores/private-file.js';
import { run } from './processes.js';

/** Every compressed document begins with the same zlib header, which is 8 characters of base64. */
const COMPRESSED = new RegExp(`${compress('{}').slice(0, 8).replaceAll('+', '\\+')}[A-Za-z0-9+/]+`, 'g');
const INFLATING = { dictionary: Buffer.from(DICTIONARY), finishFlush: constants.Z_SYNC_FLUSH };

/** The file is read raw, so that deleted rows count too. */
function compressedDocumentsIn(file) {
  return (readIfExists(file)?.match(COMPRESSED) ?? []).flatMap((text) => {
    try {
      return String(inflateSync(Buffer.from(text, 'base64'), INFLATING));
    } catch {
      // A later row has overwritten a part of this one.
      return [];
    }
  });
}

/**
 * Lists the files under a folder that hold a text, one of several texts, or a RegExp's match, one file to a line. The
 * ledger's compressed documents are searched too.
 */
export async function filesWith(folder, wanted, ...grepFlags) {
  const patterns =
    wanted instanceof RegExp
      ? ['-E', '-e', wanted.source]
      : ['-F', ...[wanted].flat().flatMap((text) => ['-e', text])];
  // grep, unlike a recursive readdir, goes on when a folder is removed meanwhile.
  let { stdout: found } = await run(['grep', '-rl', '-D', 'skip', ...grepFlags, ...patterns, folder]);
  for (const file of ['ledger.db', 'ledger.db-wal'].map((name) => join(folder, name))) {
    const { code } = await run(['grep', '-q', ...patterns], {
      input: compressedDocumentsIn(file).join('\n'),
    });
    if (code === 0) found += `${file} (compressed)\n`;
  }
  return found;
}
