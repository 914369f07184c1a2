import { lstatSync, readdirSync, readFileSync, readlinkSync } from 'node:fs';
import { join } from 'node:path';
import {
  type FileChange,
  type FileVersion,
  isSameVersion,
  type Mode,
  modes,
} from '../../shared/changes/change-set.js';
import { findRenames } from '../../shared/changes/renames.js';
import { sha256 } from '../../shared/fingerprint.js';
import { limits } from '../../shared/limits.js';
import type { Contents } from './contents.js';
import { inspectLocal, type LocalFile, versionIn } from './local-file.js';
import { mergeText } from './merge-text.js';

export interface Conflict {
  path: string;
  why: string;
}

interface NewFile {
  mode: Mode;
  /** The permissions of the user's file that this one replaces. */
  permissions?: number;
  /** The sandbox's version, or the result of a merge. */
  content: FileVersion | Buffer;
}

/** A path, and what the plan found there. The path is not touched if that changes. */
interface Place {
  path: string;
  found: LocalFile;
}

export type Write = Place & NewFile;

export interface Plan {
  removals: Place[];
  writes: Write[];
  conflicts: Conflict[];
}

/** Works out what would merge these changes into a folder. It changes nothing. */
export async function planMerge(root: string, changes: FileChange[], contents: Contents): Promise<Plan> {
  const planner = new Planner(root, contents);
  await planner.add(changes);
  return planner.plan;
}

const isLink = ({ mode }: FileVersion): boolean => mode === modes.link;

class Planner {
  readonly plan: Plan = { removals: [], writes: [], conflicts: [] };
  readonly #removed = new Set<string>();
  /** The same paths, by their lower case. */
  readonly #removedByCase = new Map<string, string>();

  constructor(
    private readonly root: string,
    private readonly contents: Contents,
  ) {}

  async add(changes: FileChange[]): Promise<void> {
    const locals = new Map<string, LocalFile>();
    for (const { path } of changes) locals.set(path, await inspectLocal(this.root, path));
    const localAt = (path: string): LocalFile => locals.get(path) as LocalFile;

    // A rename needs care only if the user has changed the old file. Otherwise it is a removal and an addition.
    const mayMatter = changes.some(
      ({ path, before, after }) => !after && !isSameVersion(before, versionIn(localAt(path))),
    );
    const renames = (
      mayMatter ? await findRenames(changes, (version) => this.contents.read(version)) : []
    ).filter(({ from, to }) => localAt(from).type !== 'forbidden' && !versionIn(localAt(to)));
    const renamedTo = new Map(renames.map((rename) => [rename.to, rename]));
    const renamedFrom = new Set(renames.map(({ from }) => from));

    // Removals come first, since they can make room for a write.
    for (const { path, before, after } of changes)
      if (!after)
        this.#remove(path, localAt(path), renamedFrom.has(path) ? versionIn(localAt(path)) : before);
    for (const { path, before, after } of changes) {
      if (!after) continue;
      const found = this.#afterRemovals(path, localAt(path));
      const rename = renamedTo.get(path);
      const own = rename ? { path: rename.from, found: localAt(rename.from) } : { path, found };
      const obstacle = whyUnwritable(found);
      const outcome = obstacle ?? (await this.#merge(own, rename?.before ?? before, after));
      if (typeof outcome === 'string')
        this.plan.conflicts.push({ path: obstacle ? path : own.path, why: outcome });
      else if (outcome || rename) this.plan.writes.push({ path, found, ...(outcome ?? this.#copyOf(own)) });
    }
  }

  #remove(path: string, found: LocalFile, before?: FileVersion): void {
    if (found.type === 'forbidden') this.plan.conflicts.push({ path, why: found.why });
    if (found.type !== 'file') return;
    if (isSameVersion(found.version, before)) {
      this.plan.removals.push({ path, found });
      this.#removed.add(path);
      this.#removedByCase.set(path.toLowerCase(), path);
    } else this.plan.conflicts.push({ path, why: 'you have changed it, and the sandbox has deleted it' });
  }

  /** What will be at a path once the removals are done. */
  #afterRemovals(path: string, found: LocalFile): LocalFile {
    const isCleared =
      (found.type === 'blocked' && this.#removed.has(found.by)) ||
      (found.type === 'folder' && this.#willBeEmpty(path)) ||
      (found.type === 'file' && this.#isRemovedInOtherCase(path));
    return isCleared ? { type: 'nothing' } : found;
  }

  #willBeEmpty(folder: string): boolean {
    return readdirSync(join(this.root, folder), { withFileTypes: true }).every((entry) => {
      const path = `${folder}/${entry.name}`;
      return entry.isDirectory() ? this.#willBeEmpty(path) : this.#removed.has(path);
    });
  }

  /** Where names ignore case, a file that is renamed from `a` to `A` seems to be at `A` already. */
  #isRemovedInOtherCase(path: string): boolean {
    const inodeOf = (name: string): bigint => lstatSync(join(this.root, name), { bigint: true }).ino;
    const removed = this.#removedByCase.get(path.toLowerCase());
    return removed !== undefined && inodeOf(removed) === inodeOf(path);
  }

  /** Returns what to write, why that is impossible, or undefined if the user's file is already the result. */
  async #merge(
    { path, found }: Place,
    base: FileVersion | undefined,
    theirs: FileVersion,
  ): Promise<NewFile | string | undefined> {
    const ours = versionIn(found);
    if (isSameVersion(ours, theirs)) return undefined;
    const permissions = found.type === 'file' && !isLink(found.version) ? found.permissions : undefined;
    const takeTheirs = async (mode: Mode): Promise<NewFile | string> => {
      const why = await this.contents.whyMissing(theirs);
      return why ? `it is ${why}` : { mode, content: theirs, permissions };
    };
    if (isSameVersion(ours, base)) return takeTheirs(theirs.mode);
    if (!ours) return 'you have deleted or moved it, and the sandbox has changed it';
    if (!base) return 'you have a different file there';
    if (isSameVersion(theirs, base)) return undefined;
    if ([base, ours, theirs].some(isLink)) return 'it has changed on both sides';

    const mode = theirs.mode === base.mode ? ours.mode : theirs.mode;
    if (ours.sha256 === theirs.sha256 && mode === ours.mode) return undefined;
    if (ours.sha256 === base.sha256 || ours.sha256 === theirs.sha256) return takeTheirs(mode);
    if ([base, ours, theirs].some(({ bytes }) => bytes > limits.patchedFileBytes))
      return 'it has changed on both sides, and is too large to merge';
    const own = readFileSync(join(this.root, path));
    if (sha256(own) !== ours.sha256) return 'it changed while it was being merged';
    const content = theirs.sha256 === base.sha256 ? own : await this.#mergeContent(base, own, theirs);
    if (typeof content === 'string') return content;
    return content.equals(own) && mode === ours.mode ? undefined : { mode, content, permissions };
  }

  async #mergeContent(base: FileVersion, own: Buffer, theirs: FileVersion): Promise<Buffer | string> {
    const [original, other] = [await this.contents.read(base), await this.contents.read(theirs)];
    if (!other) return `it is ${await this.contents.whyMissing(theirs)}`;
    if (!original)
      return `it has changed on both sides, and the original is ${await this.contents.whyMissing(base)}`;
    return mergeText(original, own, other) ?? 'it has changed on both sides';
  }

  /** The user's own version of a file, to put at the path that the sandbox renamed the file to. */
  #copyOf({ path, found }: Place): NewFile {
    if (found.type !== 'file') throw new Error(`${path} is not a file`);
    const { version, permissions } = found;
    const source = join(this.root, path);
    const content = isLink(version) ? readlinkSync(source, 'buffer') : readFileSync(source);
    return { mode: version.mode, permissions, content };
  }
}

function whyUnwritable(found: LocalFile): string | undefined {
  if (found.type === 'forbidden') return found.why;
  if (found.type === 'blocked') return `your ${found.by} is not a folder`;
  return found.type === 'folder' ? 'you have a folder there' : undefined;
}
