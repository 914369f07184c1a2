import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { MiB } from '../../shared/limits.js';
import { printPaths, type ToolShell } from './tool-shell.js';

const LISTING_BYTES = 128 * MiB;
/** Ends each line of a listing. No path contains two slashes in a row. */
const END = '//\n';
const BEFORE_PATH = ' ./';

/** Prints `STATUS ./PATH//` for each entry, folder by folder. BusyBox's find has no -printf. */
const LIST = `if find . -maxdepth 0 -printf "" 2>/dev/null
then find "$@" -mindepth 1 -maxdepth 1 -printf "%M %s %i %C@ %p//\\n"
else find "$@" -mindepth 1 -maxdepth 1 -exec stat -c "%A %s %i %Z %n//" {} +; fi`;

/** `MODE SIZE INODE CTIME`. A workload cannot set a ctime, so an unchanged status means an unchanged file. */
export type Status = string;
export type ListedEntry = [path: RawName, status: Status];

/** What is directly in one folder. */
interface Listing {
  /** The text that the entries were parsed from. */
  text: string;
  entries: ListedEntry[];
  /** Files that were taken out of `entries`, because they match the baseline for as long as `text` stays the same. */
  unchanged: Set<RawName>;
}

export type Listings = Map<RawName, Listing>;

export const folderOf = (path: RawName): RawName => path.slice(0, Math.max(0, path.lastIndexOf('/')));

/** Lists what is directly in these folders. A folder whose text is as in `earlier` is not parsed again. */
export async function listFolders(
  shell: ToolShell,
  folders: RawName[],
  earlier?: Listings,
): Promise<Listings> {
  const listings: Listings = new Map(folders.map((folder) => [folder, parsed('')]));
  if (folders.length === 0) return listings;
  const output = await shell.bytes(`${printPaths(folders)} | xargs -0 sh -c '${LIST}' sh`, LISTING_BYTES);
  const all = output.toString(RAW);
  const folderAt = (at: number): RawName | undefined => {
    const end = all.indexOf(END, at);
    if (end < 0) return undefined;
    return folderOf(all.slice(all.indexOf(BEFORE_PATH, at) + BEFORE_PATH.length, end));
  };

  for (let start = 0, folder = folderAt(0); folder !== undefined; folder = folderAt(start)) {
    const known = earlier?.get(folder);
    const beginsAsBefore = known !== undefined && all.slice(start, start + known.text.length) === known.text;
    let end = beginsAsBefore ? start + known.text.length : start;
    while (folderAt(end) === folder) end = all.indexOf(END, end) + END.length;
    const isSame = beginsAsBefore && end - start === known.text.length;
    // Take the text from the bytes: a slice of `all` would keep all of it in memory.
    listings.set(folder, isSame ? known : parsed(output.toString(RAW, start, end)));
    start = end;
  }
  return listings;
}

function parsed(text: string): Listing {
  const lines = text.split(END).slice(0, -1);
  const entries = lines.map((line): ListedEntry => {
    const statusEnd = line.indexOf(BEFORE_PATH);
    return [line.slice(statusEnd + BEFORE_PATH.length), line.slice(0, statusEnd)];
  });
  return { text, entries, unchanged: new Set() };
}
