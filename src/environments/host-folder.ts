import { createReadStream } from 'node:fs';
import { lstat, readdir, readlink } from 'node:fs/promises';
import { join } from 'node:path';
import { Readable } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { pack } from 'tar-stream';

/** Packs a folder of this host into a tar stream. Links are not followed, and special files are left out. */
export function packHostFolder(root: string): Readable {
  const archive = pack();
  const add = async (folder: string): Promise<void> => {
    for (const entry of await readdir(join(root, folder))) {
      const name = join(folder, entry);
      const path = join(root, name);
      const stats = await lstat(path);
      const header = { name, mode: stats.mode & 0o777, mtime: stats.mtime };
      if (stats.isFile()) {
        await pipeline(createReadStream(path), archive.entry({ ...header, size: stats.size }));
      } else if (stats.isSymbolicLink()) {
        archive.entry({ ...header, type: 'symlink', linkname: await readlink(path) });
      } else if (stats.isDirectory()) {
        archive.entry({ ...header, type: 'directory' });
        await add(name);
      }
    }
  };
  add('.').then(
    () => archive.finalize(),
    (error) => archive.destroy(error),
  );
  return Readable.from(archive, { objectMode: false });
}
