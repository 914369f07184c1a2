import { type Dirent, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { withoutCredentials } from './git-config.js';

/** A file, folder or link to copy into a sandbox. */
export interface Entry {
  /** The absolute path on the host. */
  path: string;
  /** Where the file really is, if it is copied as though it were at `path`. */
  source?: string;
  /** If set, a regular file with this content is copied instead of what is on the host. */
  content?: Buffer;
}

export function childrenOf(folder: string): (Entry & { dirent: Dirent })[] {
  return readdirSync(folder, { withFileTypes: true }).map((dirent) => ({
    path: join(folder, dirent.name),
    dirent,
  }));
}

/** The entry for a text file, with credentials removed from its URLs. */
export function withCleanUrls(path: string): Entry {
  // Latin-1 preserves all other bytes, whatever the file's real encoding.
  const text = readFileSync(path, 'latin1');
  const clean = withoutCredentials(text);
  return clean === text ? { path } : { path, content: Buffer.from(clean, 'latin1') };
}
