import { type Dirent, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { withoutCredentials } from './git-config.js';

/** A file, folder or link that goes into a sandbox. */
export interface Entry {
  /** Absolute, on the host. */
  path: string;
  /** Goes in as a plain file, in place of what the host has. */
  content?: Buffer;
}

export function childrenOf(folder: string): (Entry & { dirent: Dirent })[] {
  return readdirSync(folder, { withFileTypes: true }).map((dirent) => ({
    path: join(folder, dirent.name),
    dirent,
  }));
}

/** A text file with no credential in its URLs. */
export function withCleanUrls(path: string): Entry {
  // Latin-1 keeps every other byte, whatever the file's encoding.
  const text = readFileSync(path, 'latin1');
  const clean = withoutCredentials(text);
  return clean === text ? { path } : { path, content: Buffer.from(clean, 'latin1') };
}
