import { chmodSync, lstatSync, readdirSync } from 'node:fs';
import { posix } from 'node:path';
import type { Transform } from 'node:stream';
import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ToolJob } from '../protocol/messages.js';
import { type Hold, holdOpen, PERMISSIONS, unlessChanged } from './opened-modes.js';
import { withModes } from './tar-modes.js';

const OWNER = { reads: 0o400, lists: 0o500, changes: 0o700 };
const ENTRIES_IN_ONE_TURN = 500;

/** Paths here have one character for each byte, since names need not be valid UTF-8. */
const rawOf = (path: string): string => Buffer.from(path).toString('latin1');
const bytesOf = (path: string): Buffer => Buffer.from(path, 'latin1');

/** Lets one tool override permissions where the agent is not root. Archives and files still get their true modes. */
export class OwnerAccess {
  /** By path, with each folder before its content. */
  readonly #holds = new Map<string, Hold>();
  /** The modes of unpacked folders that had to stay writable until they were filled. */
  readonly #lateModes = new Map<string, number>();
  /** The folder that the names in the job's archive start from. */
  readonly #base: string;

  constructor(
    private readonly folders: string[],
    private readonly job?: ToolJob,
  ) {
    this.#base = rawOf(posix.resolve(folders[0] ?? '/', job && 'folder' in job ? job.folder : '.'));
  }

  async open(): Promise<void> {
    const folderBits =
      this.job?.kind === 'unpack' || this.job?.kind === 'remove' ? OWNER.changes : OWNER.lists;
    const paths = this.folders.map(rawOf);
    for (let entries = 1, path = paths.pop(); path !== undefined; entries++, path = paths.pop()) {
      if (entries % ENTRIES_IN_ONE_TURN === 0) await nextTurn();
      const bytes = bytesOf(path);
      const stats = unlessChanged(() => lstatSync(bytes));
      if (!stats?.isFile() && !stats?.isDirectory()) continue;
      const hold = holdOpen(bytes, stats, stats.isFile() ? OWNER.reads : folderBits);
      if (hold) this.#holds.set(path, hold);
      if (stats.isFile()) continue;
      for (const name of unlessChanged(() => readdirSync(bytes, 'latin1')) ?? [])
        paths.push(`${path}/${name}`);
    }
  }

  /** What the tool's standard input must pass through, if anything. */
  inputFilter(): Transform | undefined {
    if (this.job?.kind !== 'unpack') return undefined;
    return withModes(({ name, mode, isFolder }) => {
      if (!isFolder) return mode;
      const path = this.#pathOf(name);
      if (this.#holds.has(path) || (mode & OWNER.changes) !== OWNER.changes) this.#lateModes.set(path, mode);
      return mode | OWNER.changes;
    });
  }

  /** What the tool's standard output must pass through, if anything. */
  outputFilter(): Transform | undefined {
    if (this.job?.kind !== 'pack' || this.#holds.size === 0) return undefined;
    return withModes(({ name, mode }) => this.#holds.get(this.#pathOf(name))?.mode ?? mode);
  }

  /** Puts back the modes, deepest first, since a folder that is closed hides what is in it. */
  close(): void {
    const paths = [...new Set([...this.#holds.keys(), ...this.#lateModes.keys()])];
    for (const path of paths.sort((one, other) => other.length - one.length)) {
      const bytes = bytesOf(path);
      const mode = this.#lateModes.get(path);
      const stats = unlessChanged(() => lstatSync(bytes));
      this.#holds.get(path)?.release();
      // A folder with any other mode is not the archive's: the tool left that entry out.
      if (
        mode !== undefined &&
        stats?.isDirectory() &&
        (stats.mode & 0o777) === ((mode | OWNER.changes) & 0o777)
      )
        unlessChanged(() => chmodSync(bytes, mode & PERMISSIONS));
    }
  }

  #pathOf(name: string): string {
    return posix.resolve(this.#base, `./${name}`);
  }
}
