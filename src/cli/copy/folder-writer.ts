import { createHash } from 'node:crypto';
import { existsSync, readdirSync } from 'node:fs';
import { basename, dirname, join } from 'node:path';
import {
  type DestinationState,
  inspectDestination,
  writableRoot,
} from '../../client/adapters/local-folder/destination.js';
import { committedBytes, trackedFilesIn } from '../../client/adapters/local-folder/git.js';
import { type NewFile, replaceFile } from '../../client/adapters/local-folder/replace-file.js';
import { messageOf } from '../../shared/errors.js';
import { Baseline, type LastCopy, versionOf } from './baseline.js';
import { extendRecords, readRecord } from './records.js';

export interface IncomingFile extends NewFile {
  /** The file's path, relative to the workspace. */
  path: string;
}

export interface WriterOptions {
  /** Whether to overwrite files that the user has changed. Defaults to false. */
  force?: boolean;
  /** What the workspace and the host last had in common. The writer keeps it up to date. */
  baseline?: Baseline;
  /**
   * Whether the workspace may hold old copies of the user's files that the baseline does not list. That is
   * possible when it comes from a persistent environment, a template or a snapshot.
   */
  mayBeStale?: boolean;
  /** When the operation that saved the files ended. */
  savedAt?: string;
}

export type WriteResult =
  /**
   * `same`: the host already has this version. `kept`: only the user has changed the file. `git`: the path
   * belongs to git.
   */
  | { state: 'written' | 'same' | 'kept' | 'git' }
  /** `force` overrides a conflict, but not a failure. */
  | { state: 'conflict' | 'failed'; why: string };

/**
 * Writes a sandbox's files into a user's folder. Untrusted code chose their names and content, so this class
 * never writes into a git directory or through a symbolic link, and needs `force` to overwrite the user's own
 * changes.
 */
export class FolderWriter {
  readonly root: string;
  readonly #baseline: Baseline;
  /**
   * Whether the folder was empty. If so, a missing file is copied again, not treated as deleted by the user.
   */
  readonly #wasEmpty: boolean;
  /** For each folder, the version of each file that Writ last wrote there, from any sandbox. */
  readonly #writtenBefore = new Map<string, Record<string, string>>();
  readonly #writtenNow = new Map<string, Record<string, string>>();
  readonly #tracked = new Map<string, Set<string>>();

  constructor(
    folder: string,
    private readonly options: WriterOptions = {},
  ) {
    this.root = writableRoot(folder);
    this.#baseline = options.baseline ?? new Baseline();
    this.#wasEmpty = !existsSync(this.root) || readdirSync(this.root).length === 0;
  }

  async write(file: IncomingFile): Promise<WriteResult> {
    const target = join(this.root, file.name);
    try {
      const found = await inspectDestination(this.root, file.name);
      const last = this.#baseline.get(file.path, target);
      const result = this.#decide(file, found, last);
      if (result.state !== 'written' && result.state !== 'same') return result;
      const mode =
        found.type === 'file' && result.state === 'same'
          ? found.mode
          : await replaceFile(this.root, file, found);
      const host = versionOf({ sha256: file.sha256, mode });
      this.#baseline.set(file.path, target, {
        sandbox: versionOf(file),
        host,
        wentIn: last?.wentIn ?? false,
        cameOut: last?.cameOut || result.state === 'written',
        at: [last?.at, this.options.savedAt].filter(Boolean).sort().at(-1),
      });
      // Record only files that Writ created, since a later copy may overwrite those without --force. A file
      // that the user copied in, or that already had this content, is not recorded.
      if (result.state === 'written' && !last?.wentIn) this.#recordWritten(target, host);
      return result;
    } catch (cause) {
      return { state: 'failed', why: messageOf(cause) };
    }
  }

  /** Saves the list of files that were written, so that a later copy may overwrite them without --force. */
  finish(): Promise<void> {
    return extendRecords(this.#writtenNow);
  }

  #decide(file: IncomingFile, found: DestinationState, last?: LastCopy): WriteResult {
    if (found.type === 'git') return { state: 'git' };
    if (found.type === 'file' && found.sha256 === file.sha256 && isExecutable(found) === isExecutable(file))
      return { state: 'same' };
    const { force, savedAt } = this.options;
    if (found.type === 'nothing' && (!last?.wentIn || this.#wasEmpty)) return { state: 'written' };
    const wasRewritten = last !== undefined && last.host === undefined;
    if (last?.sandbox === versionOf(file) && (wasRewritten || !force)) return { state: 'kept' };
    if (found.type === 'obstacle') return { state: 'failed', why: found.why };
    if (force) return { state: 'written' };
    if (found.type === 'nothing') return { state: 'conflict', why: 'you have deleted it' };
    if (found.type !== 'file') return { state: 'conflict', why: 'a symbolic link is in its place' };
    if (savedAt && last?.at && savedAt < last.at)
      return { state: 'conflict', why: 'a later operation has copied a newer version' };
    if (!last?.wentIn && this.#wasWrittenByWrit(file.name, found)) return { state: 'written' };
    if (last?.host !== versionOf(found))
      return { state: 'conflict', why: last?.host ? 'it has changed on both sides' : 'yours differs' };
    const discardsEdit = !last.cameOut && found.sha256 !== file.sha256 && this.#isAsCommitted(file);
    return discardsEdit
      ? { state: 'conflict', why: 'it would discard your uncommitted edit' }
      : { state: 'written' };
  }

  /**
   * Whether the incoming file equals the committed version, as it does after `git stash` or `git checkout` in
   * the sandbox.
   */
  #isAsCommitted({ name, sha256 }: IncomingFile): boolean {
    const committed = committedBytes(join(this.root, name), 'HEAD');
    return committed !== undefined && createHash('sha256').update(committed).digest('hex') === sha256;
  }

  /**
   * Whether an earlier copy wrote the file, and the user has not changed it since. With `mayBeStale`, a file
   * that git tracks does not count, because the sandbox's version may be older than the user's.
   */
  #wasWrittenByWrit(name: string, found: DestinationState): boolean {
    const target = join(this.root, name);
    const folder = dirname(target);
    const written = cached(this.#writtenBefore, recordKeyOf(target), readRecord<string>);
    if (found.type !== 'file' || written[basename(target)] !== versionOf(found)) return false;
    return !(this.options.mayBeStale && cached(this.#tracked, folder, trackedFilesIn).has(basename(target)));
  }

  #recordWritten(target: string, version: string): void {
    cached(this.#writtenNow, recordKeyOf(target), () => Object.create(null))[basename(target)] = version;
  }
}

function cached<Value>(cache: Map<string, Value>, key: string, make: (key: string) => Value): Value {
  const value = cache.get(key) ?? make(key);
  cache.set(key, value);
  return value;
}

const recordKeyOf = (target: string): string => `written ${dirname(target)}`;

const isExecutable = ({ mode }: { mode: string }): boolean => (Number.parseInt(mode, 8) & 0o100) !== 0;
