import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { limits, MiB } from '../../shared/limits.js';
import type { Requester } from '../../shared/threads/offload.js';
import { type IgnoreFile, matchIgnoredWithinTime } from './ignore-rules.js';
import { contentOf, readFiles } from './read-files.js';
import { printPaths, ScriptFailed, type ToolShell } from './tool-shell.js';

const LISTING_BYTES = 128 * MiB;
const IGNORE_FILES_BYTES = 16 * MiB;
/** Folders that tools fill. They are left out even with no .gitignore, unless they hold a known file. */
const TOOL_FOLDER = /(^|\/)(node_modules|__pycache__|\.venv|\.pytest_cache)$/;

/** Prints `MODE SIZE INODE CTIME PATH//` for each entry of the folders. No path contains two slashes in a row. */
const LIST = `if find . -maxdepth 0 -printf '' 2>/dev/null
then find "$@" -mindepth 1 -maxdepth 1 -printf '%M %s %i %C@ %p//\\n'
else find "$@" -mindepth 1 -maxdepth 1 -exec stat -c '%A %s %i %Z %n//' {} +; fi`.replaceAll("'", '"');

/** `MODE SIZE INODE CTIME`. A workload cannot set a ctime, so an unchanged status means an unchanged file. */
export type Status = string;
type Listing = [path: RawName, status: Status][];

export interface Scan {
  /** The files and symbolic links. */
  files: Map<RawName, Status>;
  folders: RawName[];
  /** When the scan began, in seconds by the sandbox's clock. */
  beganAt: number;
}

export interface ScanOptions {
  /** Whether a file or folder is included even if it is ignored, as git includes what it tracks. */
  isKnown(path: RawName, isFolder: boolean): boolean;
  /** Folders to leave out, whatever `isKnown` says. */
  excluded: string[];
  /** The folders of the last scan. Listing them all at once is quicker than finding them level by level. */
  likelyFolders?: RawName[];
  requester: Requester;
}

export const sizeIn = (status: Status): number => Number(status.split(' ')[1]);

/**
 * Whether any later write would change the status. That is not so for a file that was written within a clock
 * tick of the scan. A tick is a second where ctimes have no fraction.
 */
export function isSettled(status: Status, { beganAt }: Scan): boolean {
  const changedAt = Number(status.slice(status.lastIndexOf(' ')));
  return changedAt + (Number.isInteger(changedAt) ? 1.02 : 0.02) < beganAt;
}

const parentOf = (path: RawName): RawName => path.slice(0, Math.max(0, path.lastIndexOf('/')));
const prefixOf = (folder: RawName): RawName => folder && `${folder}/`;
const decoded = (raw: RawName): string => Buffer.from(raw, RAW).toString();

/** Lists the workspace as git would see it. An ignored folder is never entered, so its size costs nothing. */
export async function scanWorkspace(shell: ToolShell, options: ScanOptions): Promise<Scan> {
  const { isKnown, excluded, likelyFolders = [], requester } = options;
  const beganAt = Number.parseFloat(String(await shell.bytes('date +%s.%N', 100)));
  const listings = new Map<RawName, Listing>();
  // One of these folders may be gone. The walk below then lists each folder itself, and allows no failure.
  await listInto(listings, shell, likelyFolders).catch((error) => {
    if (!(error instanceof ScriptFailed)) throw error;
  });

  const scan: Scan = { files: new Map(), folders: [], beganAt };
  const rules = new IgnoreFiles(shell);
  for (let level = [''], depth = 0; level.length > 0; depth++) {
    if (depth > limits.nestingDepth) throw tooLarge(`folders nest deeper than ${limits.nestingDepth}`);
    await listInto(listings, shell, level);
    const next: RawName[] = [];
    const include = (path: RawName, status: Status): unknown =>
      status[0] === 'd' ? next.push(path) : scan.files.set(path, status);
    const unknown: Listing = [];
    for (const folder of level) {
      scan.folders.push(folder);
      const [gitPath, ignorePath] = [`${prefixOf(folder)}.git`, `${prefixOf(folder)}.gitignore`];
      for (const entry of listings.get(folder) ?? []) {
        const [path, status] = entry;
        const isFolder = status[0] === 'd';
        if (path === ignorePath) rules.noteIgnoreFile(folder);
        if (path === gitPath) rules.noteRepository(folder);
        else if (isFolder ? excluded.includes(decoded(path)) : !'-l'.includes(status.charAt(0))) continue;
        else if (isKnown(path, isFolder)) include(path, status);
        else if (!isFolder || !TOOL_FOLDER.test(path)) unknown.push(entry);
      }
    }
    if (unknown.length > 0) {
      const paths = unknown.map(([path, status]) => decoded(status[0] === 'd' ? `${path}/` : path));
      const ignored = await matchIgnoredWithinTime(requester, await rules.read(), paths);
      for (const [index, [path, status]] of unknown.entries()) if (!ignored[index]) include(path, status);
    }
    if (scan.files.size + scan.folders.length > limits.trackedFiles)
      throw tooLarge(`the workspace has more than ${limits.trackedFiles} files that are not ignored`);
    level = next;
  }
  return scan;
}

const tooLarge = (problem: string): WritError => new WritError('artifact_limit', problem);

/** Adds the folders that `listings` lacks, or throws and adds none. */
async function listInto(listings: Map<RawName, Listing>, shell: ToolShell, all: RawName[]): Promise<void> {
  const folders = all.filter((folder) => !listings.has(folder));
  if (folders.length === 0) return;
  const output = await shell.bytes(`${printPaths(folders)} | xargs -0 sh -c '${LIST}' sh`, LISTING_BYTES);
  for (const folder of folders) listings.set(folder, []);
  for (const line of output.toString(RAW).split('//\n')) {
    const statusEnd = line.indexOf(' ./');
    if (statusEnd < 0) continue;
    const path = line.slice(statusEnd + ' ./'.length);
    listings.get(parentOf(path))?.push([path, line.slice(0, statusEnd)]);
  }
}

/** The ignore files that a scan has come across. They are read only when some path needs them. */
class IgnoreFiles {
  readonly #folders = new Map<RawName, { isRepository?: boolean; hasFile?: boolean }>();
  readonly #texts = new Map<RawName, string>();

  constructor(private readonly shell: ToolShell) {}

  noteIgnoreFile(folder: RawName): void {
    this.#folders.set(folder, { ...this.#folders.get(folder), hasFile: true });
  }

  noteRepository(folder: RawName): void {
    this.#folders.set(folder, { ...this.#folders.get(folder), isRepository: true });
  }

  async read(): Promise<IgnoreFile[]> {
    const sources = [...this.#folders].map(([folder, { isRepository, hasFile }]) => ({
      prefix: prefixOf(folder),
      isRepository,
      paths: [isRepository && '.git/info/exclude', hasFile && '.gitignore'].flatMap((name) =>
        name ? prefixOf(folder) + name : [],
      ),
    }));
    const unread = sources.flatMap(({ paths }) => paths).filter((path) => !this.#texts.has(path));
    for (const path of unread) this.#texts.set(path, '');
    for await (const file of readFiles(this.shell, unread, IGNORE_FILES_BYTES))
      this.#texts.set(file.path, new TextDecoder().decode(await contentOf(file)));
    return sources.map(({ prefix, isRepository, paths }) => ({
      folder: decoded(prefix),
      // The rules of an outer repository do not reach into a nested one.
      text: [prefix && isRepository ? '!*' : '', ...paths.map((path) => this.#texts.get(path))]
        .filter(Boolean)
        .join('\n'),
    }));
  }
}
