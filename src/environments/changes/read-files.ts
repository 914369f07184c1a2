import { pipeline, Readable } from 'node:stream';
import { extract } from 'tar-stream';
import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { type Mode, modes } from '../../shared/changes/change-set.js';
import { printPaths, type ToolShell } from './tool-shell.js';

export interface ReadFile {
  path: RawName;
  mode: Mode;
  bytes: number;
  /** Read this to its end before asking for the next file. */
  content: AsyncIterable<Buffer> | Buffer[];
}

/** Exit code 123 means that tar could not read an entry. Only GNU tar reads TAR_OPTIONS. */
const PACK =
  "TAR_OPTIONS='--no-unquote --hard-dereference' xargs -0 tar -c -f - --no-recursion || [ $? = 123 ]";

/** Streams the files and symbolic links among `paths`. One that is missing or unreadable is left out. */
export async function* readFiles(
  shell: ToolShell,
  paths: RawName[],
  maxBytes: number,
): AsyncGenerator<ReadFile> {
  if (paths.length === 0) return;
  const entries = extract({ filenameEncoding: RAW } as object);
  const tar = Readable.from(shell.run(`${printPaths(paths)} | ${PACK}`, maxBytes));
  // The callback is empty because an error in the pipeline also reaches the reader of its last stream.
  pipeline(tar, entries, () => {});
  const hardLinks: RawName[] = [];
  for await (const entry of entries) {
    const { name, type, mode = 0, size = 0, linkname } = entry.header;
    const path = name.replace(/^\.\//, '');
    if (type === 'file') {
      const content = entry as AsyncIterable<Buffer>;
      yield { path, mode: mode & 0o100 ? modes.executable : modes.file, bytes: size, content };
      continue;
    }
    entry.resume();
    if (type === 'link') hardLinks.push(path);
    if (type !== 'symlink') continue;
    const target = Buffer.from(linkname ?? '', RAW);
    yield { path, mode: modes.link, bytes: target.length, content: [target] };
  }
  // BusyBox's tar gives the content of hard-linked files only once in an archive.
  if (hardLinks.length < paths.length) yield* readFiles(shell, hardLinks, maxBytes);
}

/** Joins a file's chunks. Unlike `buffer` from node:stream/consumers, it makes no Blob, which is slow. */
export async function contentOf({ content }: Pick<ReadFile, 'content'>): Promise<Buffer> {
  const chunks: Buffer[] = [];
  for await (const chunk of content) chunks.push(chunk);
  return Buffer.concat(chunks);
}
