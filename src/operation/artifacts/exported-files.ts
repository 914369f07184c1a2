import { extract, type Header } from 'tar-stream';
import type { Sandbox } from '../../sandboxes/provider.js';
import { exportEntries, RAW, type RawName } from '../../sandboxes/transfer.js';
import type { SkippedArtifact } from '../../shared/artifact.js';
import { displayName } from './discover.js';

export interface ExportedFile {
  /** `type` is "link" for a hard link to an earlier file, whose path is then `linkname`. */
  header: Pick<Header, 'name' | 'type' | 'size' | 'mode' | 'mtime' | 'linkname'>;
  /** Read this stream to its end before asking for the next file. */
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
  const reasons = new Map<RawName, SkippedArtifact['reason']>();

  /** Exports the pending files. Returns true if the export stopped early, at a file that is too large. */
  async function* exportPending(): AsyncGenerator<ExportedFile, boolean> {
    const { stdout, finished } = await exportEntries(sandbox, [...pending]);
    const entries = extract({ filenameEncoding: RAW } as object);
    stdout.on('error', (error) => entries.destroy(error)).pipe(entries);
    try {
      for await (const entry of entries) {
        const { type, size = 0, mode, mtime, linkname } = entry.header;
        const name = rawOf(entry.header.name);
        const firstName = rawOf(linkname ?? '');
        pending.delete(name);
        const reason = type === 'link' ? reasons.get(firstName) : reasonToSkip(type);
        if (reason) {
          reasons.set(name, reason);
          entry.resume();
        } else if (size > room) {
          reasons.set(name, 'too_large');
          return true;
        } else {
          room -= size;
          const header = {
            name: displayName(name),
            linkname: displayName(firstName),
            type,
            size,
            mode,
            mtime,
          };
          yield { header, content: entry as AsyncIterable<Buffer> };
        }
      }
      await finished;
      return false;
    } finally {
      stdout.destroy();
    }
  }

  // A sparse file can claim terabytes. Restarting the export without that file costs less than reading past it.
  for (let brokeOff = true; brokeOff && pending.size > 0; ) brokeOff = yield* exportPending();
  // tar silently skips sockets, and paths that are too long to open.
  for (const name of pending) reasons.set(name, 'unreadable');
  for (const [name, reason] of reasons) skipped.push({ path: displayName(name), reason });
}

function reasonToSkip(type: Header['type']): SkippedArtifact['reason'] | undefined {
  if (type === 'file') return undefined;
  return type === 'symlink' ? 'symlink' : 'not_a_file';
}
