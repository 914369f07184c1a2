import { createHash } from 'node:crypto';
import { createReadStream, lstatSync, readFileSync, readlinkSync, realpathSync } from 'node:fs';
import { dirname, relative } from 'node:path';
import { pipeline } from 'node:stream/promises';
import { type Pack, pack } from 'tar-stream';
import { formatMode } from '../../../shared/artifact.js';
import { messageOf, WritError } from '../../../shared/errors.js';
import { MiB } from '../../../shared/limits.js';
import type { Entry } from './entries.js';
import { hashing } from './hashing.js';
import { listFolder } from './list-folder.js';

export interface PackedFile {
  /** The absolute path on the host. */
  path: string;
  /** The file's name in the archive. */
  name: string;
  sha256: string;
  mode: string;
  /** Whether credentials were removed, so that the archived content differs from the file on the host. */
  isRewritten: boolean;
}

export interface PackOptions {
  /** Whether to include files that git ignores. Defaults to false. */
  all?: boolean;
  /** Returns true for an archive name that should be left out. By default, nothing is. */
  omit?: (name: string) => boolean;
  /** Entries to add to the folder's own. By default, none. */
  extra?: Entry[];
  /** Called for each regular file after it has been added to the archive. */
  onFile?: (file: PackedFile) => void;
}

/**
 * Streams a tar archive of the entries that `listFolder` returns. It changes nothing, and does not follow
 * links.
 */
export async function* packFolder(folder: string, options: PackOptions = {}): AsyncGenerator<Buffer> {
  const archive = pack();
  const addEntries = async (): Promise<void> => {
    const root = realpathSync(folder);
    for (const entry of [...listFolder(root, options.all ?? false), ...(options.extra ?? [])]) {
      const name = relative(root, entry.path);
      if (options.omit?.(name)) continue;
      const file = await addEntry(archive, name, entry);
      if (file) options.onFile?.(file);
    }
    archive.finalize();
  };
  addEntries().catch((cause) =>
    archive.destroy(
      new WritError(
        'invalid_request',
        `${folder} cannot be copied: ${messageOf(cause)}. Fix that, or move the failing part out of the folder.`,
      ),
    ),
  );
  yield* archive as AsyncIterable<Buffer>;
}

async function addEntry(
  archive: Pack,
  name: string,
  { content, ...place }: Entry,
): Promise<PackedFile | undefined> {
  const path = place.source ?? place.path;
  // An entry with generated content, such as `packed-refs`, may not exist on the host.
  const stats = lstatSync(path, { throwIfNoEntry: content === undefined });
  const mode = content && !stats?.isFile() ? 0o644 : (stats?.mode ?? 0) & 0o777;
  const header = { name, mode, mtime: (stats ?? lstatSync(dirname(path))).mtime };
  const add = (more: object, bytes: Buffer = Buffer.alloc(0)): Promise<undefined> =>
    new Promise((done, fail) =>
      archive.entry({ ...header, ...more }, bytes, (error) => (error ? fail(error) : done(undefined))),
    );
  if (!content && stats?.isDirectory()) return add({ type: 'directory' });
  if (!content && stats?.isSymbolicLink()) return add({ type: 'symlink', linkname: readlinkSync(path) });
  if (!content && !stats?.isFile()) return undefined;

  const hash = createHash('sha256');
  if (!content && stats && stats.size >= MiB) {
    await pipeline(hashing(createReadStream(path), hash), archive.entry({ ...header, size: stats.size }));
  } else {
    const bytes = content ?? readFileSync(path);
    hash.update(bytes);
    await add({}, bytes);
  }
  return {
    path,
    name,
    sha256: hash.digest('hex'),
    mode: formatMode(mode),
    isRewritten: content !== undefined,
  };
}
