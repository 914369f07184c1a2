import { RAW, type RawName } from '../../sandboxes/transfer.js';
import { WritError } from '../../shared/errors.js';
import { limits, MiB } from '../../shared/limits.js';
import type { Requester } from '../../shared/threads/offload.js';
import { type IgnoreFile, matchIgnoredWithinTime } from './ignore-rules.js';
import { type ListedEntry, type Listings, listFolders, type Status } from './list-folders.js';
import { contentOf, readFiles } from './read-files.js';
import { ScriptFailed, type ToolShell } from './tool-shell.js';

const IGNORE_FILES_BYTES = 16 * MiB;
/** Folders that tools fill. They are left out even with no .gitignore, unless they hold a known file. */
const TOOL_FOLDER = /(^|\/)(node_modules|__pycache__|\.venv|\.pytest_cache)$/;

export interface Scan {
  /** The files and symbolic links, except those that `setAside` has marked as unchanged. */
  files: Map<RawName, Status>;
  listings: Listings;
  /** When the scan began, in seconds by the sandbox's clock. */
  beganAt: number;
}

export interface ScanOptions {
  /** Whether a file or folder is included even if it is ignored, as git includes what it tracks. */
  isKnown(path: RawName, isFolder: boolean): boolean;
  /** Folders to leave out, whatever `isKnown` says. */
  excluded: string[];
  /** The last scan's listings. Listing its folders all at once is quicker than finding them level by level. */
  earlier?: Listings;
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

/** Marks the files that have the given status as unchanged, so that later scans spend no time on them. */
export function setAside({ listings }: Scan, unchanged: Map<RawName, Status>): void {
  for (const listing of listings.values()) {
    // A scan must still come across each .gitignore.
    for (const [path, status] of listing.entries)
      if (unchanged.get(path) === status && !path.endsWith('.gitignore')) listing.unchanged.add(path);
    listing.entries = listing.entries.filter(([path]) => !listing.unchanged.has(path));
  }
}

const prefixOf = (folder: RawName): RawName => folder && `${folder}/`;
const decoded = (raw: RawName): string => Buffer.from(raw, RAW).toString();

/** Lists the workspace as git would see it. An ignored folder is never entered, so its size costs nothing. */
export async function scanWorkspace(shell: ToolShell, options: ScanOptions): Promise<Scan> {
  const { isKnown, excluded, earlier, requester } = options;
  const beganAt = Number.parseFloat(String(await shell.bytes('date +%s.%N', 100)));
  // One of these folders may be gone. The walk below then lists each folder itself, and allows no failure.
  const likely = await listFolders(shell, [...(earlier?.keys() ?? [])], earlier).catch((error) => {
    if (!(error instanceof ScriptFailed)) throw error;
  });

  const scan: Scan = { files: new Map(), listings: new Map(), beganAt };
  const rules = new IgnoreFiles(shell);
  for (let level = [''], depth = 0; level.length > 0; depth++) {
    if (depth > limits.nestingDepth) throw tooLarge(`folders nest deeper than ${limits.nestingDepth}`);
    const others = await listFolders(
      shell,
      level.filter((folder) => !likely?.has(folder)),
      earlier,
    );
    const next: RawName[] = [];
    const include = (path: RawName, status: Status): unknown =>
      status[0] === 'd' ? next.push(path) : scan.files.set(path, status);
    const unknown: ListedEntry[] = [];
    for (const folder of level) {
      const listing = likely?.get(folder) ?? others.get(folder);
      if (!listing) continue;
      scan.listings.set(folder, listing);
      const [gitPath, ignorePath] = [`${prefixOf(folder)}.git`, `${prefixOf(folder)}.gitignore`];
      for (const entry of listing.entries) {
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
    if (scan.files.size + scan.listings.size > limits.trackedFiles)
      throw tooLarge(`the workspace has more than ${limits.trackedFiles} files that are not ignored`);
    level = next;
  }
  return scan;
}

const tooLarge = (problem: string): WritError => new WritError('artifact_limit', problem);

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
