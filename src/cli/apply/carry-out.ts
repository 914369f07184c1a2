import {
  chmodSync,
  copyFileSync,
  createWriteStream,
  linkSync,
  lstatSync,
  mkdirSync,
  mkdtempSync,
  readdirSync,
  readlinkSync,
  renameSync,
  rmdirSync,
  rmSync,
  symlinkSync,
} from 'node:fs';
import { join } from 'node:path';
import { buffer } from 'node:stream/consumers';
import { pipeline } from 'node:stream/promises';
import { isDeepStrictEqual } from 'node:util';
import { modes } from '../../shared/changes/change-set.js';
import { hasErrno, messageOf, WritError } from '../../shared/errors.js';
import { parentsOf } from '../../shared/fields.js';
import type { Contents } from './contents.js';
import { inspectLocal, type LocalFile } from './local-file.js';
import type { Conflict, Plan, Write } from './plan.js';

/**
 * Makes all of a plan's changes, or none. New files are written aside first, and each of the user's files is kept
 * aside until the end, so that a failure can put everything back. Returns the failure, if there is one.
 */
export async function carryOut(root: string, plan: Plan, contents: Contents): Promise<Conflict | undefined> {
  if (plan.removals.length + plan.writes.length === 0) return undefined;
  let transaction: Transaction | undefined;
  let current = '.';
  try {
    transaction = new Transaction(root);
    const staged: [Write, string][] = [];
    for (const write of plan.writes) {
      current = write.path;
      staged.push([write, await transaction.stage(write, contents)]);
    }
    for (const { path, found } of plan.removals) {
      current = path;
      await transaction.remove(path, found);
    }
    for (const [write, file] of staged) {
      current = write.path;
      await transaction.put(write, file);
    }
  } catch (error) {
    transaction?.rollBack();
    transaction?.end();
    if (error instanceof WritError) throw error;
    return { path: current, why: messageOf(error) };
  }
  transaction.end();
  for (const { path } of plan.removals) removeEmptyParents(root, path);
  return undefined;
}

class Transaction {
  /** Inside the user's folder, because only a rename within one file system is atomic. */
  readonly #aside: string;
  readonly #undo: (() => void)[] = [];
  #count = 0;

  constructor(private readonly root: string) {
    this.#aside = mkdtempSync(join(root, '.writ-apply-'));
  }

  #newName(): string {
    return join(this.#aside, String(this.#count++));
  }

  /** Writes a new file aside, and returns its path. */
  async stage({ mode, content, permissions }: Write, contents: Contents): Promise<string> {
    const file = this.#newName();
    async function* chunks(): AsyncGenerator<Uint8Array> {
      yield* Buffer.isBuffer(content) ? [content] : contents.open(content);
    }
    if (mode === modes.link) {
      symlinkSync(await buffer(chunks()), file);
      return file;
    }
    const isExecutable = mode === modes.executable;
    await pipeline(chunks, createWriteStream(file, { flags: 'wx', mode: isExecutable ? 0o777 : 0o666 }));
    if (permissions === undefined) return file;
    // Keep the user's permissions. If the file becomes executable, whoever may read it may run it.
    const toggled = isExecutable ? permissions | 0o100 | ((permissions & 0o044) >> 2) : permissions & ~0o111;
    chmodSync(file, isExecutable === Boolean(permissions & 0o100) ? permissions : toggled);
    return file;
  }

  async remove(path: string, found: LocalFile): Promise<void> {
    assertAsPlanned(await inspectLocal(this.root, path), found);
    const [target, kept] = [join(this.root, path), this.#newName()];
    renameSync(target, kept);
    this.#undo.push(() => renameSync(kept, target));
  }

  async put({ path, found }: Write, file: string): Promise<void> {
    const target = join(this.root, path);
    // Inspect the path again: the user may have changed it, and an earlier write may have put a link in its way.
    let now = await inspectLocal(this.root, path);
    if (now.type === 'folder' && found.type === 'nothing') {
      this.#removeEmptyFolders(target);
      now = await inspectLocal(this.root, path);
    }
    assertAsPlanned(now, found);
    for (const folder of parentsOf(path).map((parent) => join(this.root, parent))) {
      if (lstatSync(folder, { throwIfNoEntry: false })) continue;
      mkdirSync(folder);
      this.#undo.push(() => rmdirSync(folder));
    }
    const kept = found.type === 'file' ? this.#keep(target) : undefined;
    renameSync(file, target);
    this.#undo.push(() => (kept ? renameSync(kept, target) : rmSync(target)));
  }

  /** Gives a file a second name, so that the file is never missing while it is replaced. */
  #keep(target: string): string {
    const kept = this.#newName();
    if (lstatSync(target).isSymbolicLink()) symlinkSync(readlinkSync(target, 'buffer'), kept);
    else {
      try {
        linkSync(target, kept);
      } catch {
        // Some file systems have no hard links.
        copyFileSync(target, kept);
      }
    }
    return kept;
  }

  /** Throws if there is a file anywhere in the folder. */
  #removeEmptyFolders(folder: string): void {
    for (const entry of readdirSync(folder, { withFileTypes: true }))
      if (entry.isDirectory()) this.#removeEmptyFolders(join(folder, entry.name));
    const { mode } = lstatSync(folder);
    rmdirSync(folder);
    this.#undo.push(() => mkdirSync(folder, { mode }));
  }

  rollBack(): void {
    try {
      for (const undo of this.#undo.reverse()) undo();
    } catch (cause) {
      throw new WritError(
        'file_error',
        `The changes were partly applied, and could not be undone (${messageOf(cause)}). Your earlier files are in ${this.#aside}.`,
      );
    }
  }

  end(): void {
    rmSync(this.#aside, { recursive: true, force: true });
  }
}

function assertAsPlanned(now: LocalFile, planned: LocalFile): void {
  if (isDeepStrictEqual(now, planned)) return;
  throw new Error(now.type === 'forbidden' ? now.why : 'it changed while the changes were being applied');
}

/** Removes the folders that a removal has left empty, as git does. */
function removeEmptyParents(root: string, path: string): void {
  const folders: string[] = [];
  for (const parent of parentsOf(path).map((name) => join(root, name))) {
    // Stop at a parent that has become a link, which must not be followed.
    if (!lstatSync(parent, { throwIfNoEntry: false })?.isDirectory()) break;
    folders.unshift(parent);
  }
  try {
    for (const folder of folders) rmdirSync(folder);
  } catch (error) {
    if (!hasErrno(error, 'ENOTEMPTY', 'EEXIST', 'EACCES', 'EPERM', 'EBUSY')) throw error;
  }
}
