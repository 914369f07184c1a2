import { lstatSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import { inspectDestination } from '../../client/adapters/local-folder/destination.js';
import { type FileVersion, modes } from '../../shared/changes/change-set.js';
import { hasErrno } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';

/** What the user has at a path. A `forbidden` path is never written or removed. */
export type LocalFile =
  | { type: 'nothing' | 'folder' }
  | { type: 'file'; version: FileVersion; permissions: number }
  /** `by` is a parent of the path that is a file or a symbolic link. */
  | { type: 'blocked'; by: string }
  | { type: 'forbidden'; why: string };

/** Inspects `path` under the real path `root`, without following symbolic links. */
export async function inspectLocal(root: string, path: string): Promise<LocalFile> {
  const found = await inspectDestination(root, path).catch((error: NodeJS.ErrnoException) => {
    if (!hasErrno(error, 'EACCES', 'EPERM', 'ENAMETOOLONG')) throw error;
    return { type: 'unreadable', code: error.code } as const;
  });
  const target = join(root, path);
  switch (found.type) {
    case 'nothing':
      return { type: 'nothing' };
    case 'unreadable':
      return { type: 'forbidden', why: `it cannot be read here: ${found.code}` };
    case 'git':
      return { type: 'forbidden', why: "it is in git's own directory" };
    case 'link': {
      const content = readlinkSync(target, 'buffer');
      const version = { mode: modes.link, sha256: sha256(content), bytes: content.length };
      return { type: 'file', version, permissions: 0o666 };
    }
    case 'file': {
      const permissions = Number.parseInt(found.mode, 8);
      const mode = permissions & 0o100 ? modes.executable : modes.file;
      return {
        type: 'file',
        version: { mode, sha256: found.sha256, bytes: lstatSync(target).size },
        permissions,
      };
    }
    case 'obstacle':
      if (found.parent) return { type: 'blocked', by: found.parent };
      return found.isFolder ? { type: 'folder' } : { type: 'forbidden', why: found.why };
  }
}

export const versionIn = (local: LocalFile): FileVersion | undefined =>
  local.type === 'file' ? local.version : undefined;
