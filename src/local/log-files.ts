import { existsSync } from 'node:fs';
import { copyFile, rename, stat, truncate } from 'node:fs/promises';

const MAX_LOG_BYTES = 10 * 1024 * 1024;
const OLD_LOGS_KEPT = 3;

/**
 * Rotates a full log to FILE.1, FILE.1 to FILE.2, and so on. It copies and truncates instead of renaming,
 * because the processes keep the file open across supervisor restarts, and Temporal cannot reopen its log.
 */
export async function rotateLog(file: string): Promise<void> {
  if (!existsSync(file) || (await stat(file)).size < MAX_LOG_BYTES) return;
  try {
    for (let age = OLD_LOGS_KEPT - 1; age > 0; age--)
      if (existsSync(`${file}.${age}`)) await rename(`${file}.${age}`, `${file}.${age + 1}`);
    await copyFile(file, `${file}.1`);
  } finally {
    // Truncate even if the copy failed: on a full disk, free space matters more than old log lines.
    await truncate(file);
  }
}
