import { existsSync } from 'node:fs';
import { copyFile, rename, stat, truncate } from 'node:fs/promises';

const MAX_LOG_BYTES = 10 * 1024 * 1024;
const OLD_LOGS_KEPT = 3;

/**
 * Moves a full log's lines to FILE.1, and older ones further down. It copies and truncates, because the
 * processes outlive their supervisor and Temporal cannot reopen its log.
 */
export async function rotateLog(file: string): Promise<void> {
  if (!existsSync(file) || (await stat(file)).size < MAX_LOG_BYTES) return;
  try {
    for (let age = OLD_LOGS_KEPT - 1; age > 0; age--)
      if (existsSync(`${file}.${age}`)) await rename(`${file}.${age}`, `${file}.${age + 1}`);
    await copyFile(file, `${file}.1`);
  } finally {
    // On a full disk the copy fails, and the room is worth more than the lines.
    await truncate(file);
  }
}
