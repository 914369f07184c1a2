import { extract, type Header } from 'tar-stream';
import type { SkippedArtifact } from '../../shared/artifact.js';
import type { Sandbox } from '../sandboxes/provider.js';
import { exportEntries, RAW, type RawName } from '../sandboxes/transfer.js';
import { displayName } from './discover.js';

export interface ExportedFile {
  /** `type` is "link" for a second name of a file given earlier; `linkname` is then its path. */
  header: Pick<Header, 'name' | 'type' | 'size' | 'mode' | 'mtime' | 'linkname'>;
  /** Must be read to its end before the next file is asked for. */
  content: AsyncIterable<Buffer>;
}

const rawOf = (name: string): RawName => name.replace(/^\.\//, '');

/** Streams the plain files among `names`, and adds the others to `skipped`. */
export async function* exportedFiles(
  sandbox: Sandbox,
  names: RawName[],
  maxBytes: number,
  skipped: SkippedArtifact[],
): AsyncGenerator<ExportedFile> {
  const pending = new Set(names);
  let room = maxBytes;
  const skip = (name: RawName, reason: SkippedArtifact['reason']): void => {
    skipped.push({ path: displayName(name), reason });
  };

  for (let whole = false; !whole && pending.size > 0; ) {
    const { stdout, finished } = await exportEntries(sandbox, [...pending]);
    const entries = extract({ filenameEncoding: RAW } as object);
    stdout.on('error', (error) => entries.destroy(error)).pipe(entries);
    whole = true;
    try {
      for await (const entry of entries) {
        const { type, size = 0, mode, mtime, linkname } = entry.header;
        const name = rawOf(entry.header.name);
        pending.delete(name);
        if (type !== 'file' && type !== 'link') {
          skip(name, type === 'symlink' ? 'symlink' : 'not_a_file');
          entry.resume();
        } else if (size > room) {
          // A sparse file can claim terabytes. Starting over costs less than reading past it.
          skip(name, 'too_large');
          whole = false;
          break;
        } else {
          room -= size;
          const header = { name: displayName(name), linkname: linkname && displayName(rawOf(linkname)) };
          yield { header: { ...header, type, size, mode, mtime }, content: entry as AsyncIterable<Buffer> };
        }
      }
      if (whole) await finished;
    } finally {
      stdout.destroy();
    }
  }
  // tar passes over sockets, and over paths that are too long to open.
  for (const name of pending) skip(name, 'unreadable');
}
