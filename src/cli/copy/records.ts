import { randomUUID } from 'node:crypto';
import { mkdirSync, readdirSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { locateHome } from '../../config/home.js';
import { hasErrno, messageOf } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { printLines } from '../print.js';

// Records the version of each file that the CLI copied to or from a sandbox, in $WRIT_HOME on the CLI's machine. A
// later copy may overwrite a file that still matches its record. If a record is lost or damaged, the copy asks for
// --force, so no file is lost.

const VERSION = 1;
const RETENTION_MS = 90 * 24 * 60 * 60 * 1000;

const fileOf = (key: string): string => join(locateHome().copies, `${sha256(key)}.json`);

export function readRecord<Value>(key: string): Record<string, Value> {
  try {
    const { version, files } = JSON.parse(readFileSync(fileOf(key), 'utf8'));
    return version === VERSION ? files : {};
  } catch (error) {
    if (error instanceof SyntaxError || hasErrno(error, 'ENOENT', 'ENOTDIR', 'EACCES')) return {};
    throw error;
  }
}

/** Adds entries to each of these records, and removes the records that have not changed for 90 days. */
export async function extendRecords(additions: Map<string, Record<string, unknown>>): Promise<void> {
  if (additions.size === 0) return;
  const folder = locateHome().copies;
  try {
    mkdirSync(folder, { recursive: true, mode: 0o700 });
    for (const [key, files] of additions) {
      const temporary = join(folder, randomUUID());
      const text = JSON.stringify({ version: VERSION, files: { ...readRecord(key), ...files } });
      writeFileSync(temporary, text, { mode: 0o600 });
      renameSync(temporary, fileOf(key));
    }
    for (const path of readdirSync(folder).map((name) => join(folder, name))) {
      const stats = statSync(path, { throwIfNoEntry: false });
      if (stats && stats.mtimeMs < Date.now() - RETENTION_MS) rmSync(path, { force: true });
    }
  } catch (cause) {
    await printLines(
      [
        `writ: what was copied could not be recorded (${messageOf(cause)}), so copying over these files will need --force. Point WRIT_HOME at a folder that you can write.`,
      ],
      'stderr',
    );
  }
}
