import { isUtf8 } from 'node:buffer';
import { RAW, type RawName } from '../../sandboxes/transfer.js';
import type { Artifact } from '../../shared/artifact.js';
import {
  type ChangeSet,
  type Commits,
  type FileVersion,
  type GitObject,
  isSameVersion,
  type StoredBytes,
  type StoredChanges,
} from '../../shared/changes/change-set.js';
import { hasCode, WritError } from '../../shared/errors.js';
import { sha256 } from '../../shared/fingerprint.js';
import { limits } from '../../shared/limits.js';
import { formatBytes } from '../../shared/text.js';
import { now } from '../../stores/ledger/database/tables.js';
import { type Baseline, hashed, loadBaseline } from './baseline.js';
import { type ChangesContext, problemOf, storeDocument } from './context.js';
import { newObjects } from './git.js';
import type { Status } from './list-folders.js';
import { Pack } from './pack.js';
import { contentOf, type ReadFile, readFiles } from './read-files.js';
import { isSettled, type Scan, scanWorkspace, setAside, sizeIn } from './scan.js';
import { ScriptFailed, ToolShell } from './tool-shell.js';

/** Reading is retried, because a running process may remove a file between the scan and the read. */
const TRIES = 3;

export interface Captured {
  /** The URI of the stored `changes`. */
  uri: string;
  changes: StoredChanges;
}

/** Compares a workspace with its baseline, and stores what differs. `lineage` goes into the `ChangeSet`. */
export async function captureChanges(
  context: ChangesContext,
  baselineUri: string,
  lineage: string,
): Promise<Captured> {
  let changes: StoredChanges | undefined;
  for (let tries = 1; !changes; tries++) {
    try {
      const baseline = await loadBaseline(context, baselineUri);
      if (baseline.problem) throw new Error(`at the start, ${baseline.problem}`);
      changes = {
        version: 1,
        lineage,
        label: baseline.label,
        ...(await new Capture(context, baseline).run()),
      };
    } catch (error) {
      if (error instanceof WritError || tries === TRIES)
        changes = { version: 1, problem: problemOf(error, context) };
    }
  }
  return { uri: await storeDocument(context, 'changes.json', changes), changes };
}

const nameOf = (path: RawName): string => Buffer.from(path, RAW).toString();

/** One comparison of a workspace with its baseline. */
class Capture {
  readonly #pack: Pack;
  /** The new version of each changed file, or undefined for a deleted file. */
  readonly #changed = new Map<RawName, FileVersion | undefined>();
  #baselinePack?: Artifact;

  constructor(
    private readonly context: ChangesContext,
    private readonly baseline: Baseline,
  ) {
    const { artifacts, tenant } = context;
    this.#pack = new Pack((content) =>
      artifacts.upload(tenant, content, { origin: 'snapshot', path: 'changes.pack' }),
    );
  }

  async run(): Promise<Pick<ChangeSet, 'capturedAt' | 'files' | 'skipped' | 'commits'>> {
    const capturedAt = now();
    try {
      const commits = await ToolShell.with(this.context.tools, async (shell) => {
        await this.#compareFiles(shell);
        return this.#readCommits(shell);
      });
      const { files, skipped } = await this.#describe();
      const uri = await this.#pack.finish();
      const objects = commits && 'objects' in commits ? commits.objects : [];
      for (const stored of [...files.flatMap(({ before, after }) => [before, after]), ...objects])
        if (stored?.offset !== undefined) stored.uri = uri;
      return { capturedAt, files, skipped, commits };
    } finally {
      this.#pack.abandon();
    }
  }

  async #compareFiles(shell: ToolShell): Promise<void> {
    const { files, folders, unchanged } = this.baseline;
    const scan = await scanWorkspace(shell, {
      isKnown: (path, isFolder) => (isFolder ? folders : files).has(path),
      excluded: this.baseline.excluded,
      earlier: this.baseline.lastListings,
      requester: { owner: this.context.tenant },
    });
    this.baseline.lastListings = scan.listings;
    this.#findDeleted(scan);
    const unread = new Set<RawName>();
    for (const [path, status] of scan.files) if (unchanged.get(path) !== status) unread.add(path);
    this.#assertWithinLimits(scan, unread);

    const large: RawName[] = [];
    for await (const file of readFiles(shell, [...unread], limits.uploadBytes)) {
      const { path, mode, bytes } = file;
      const status = scan.files.get(path);
      unread.delete(path);
      const content = bytes <= limits.scannedBytes ? await contentOf(file) : undefined;
      const found = content ? { sha256: sha256(content), bytes } : await hashed(file);
      if (isSameVersion({ mode, ...found }, files.get(path))) {
        if (status && isSettled(status, scan)) unchanged.set(path, status);
      } else if (content) await this.#addFile({ ...file, content: [content] });
      else large.push(path);
    }
    setAside(scan, unchanged);
    // A large file is read twice, so that one which was only touched is not stored.
    for (const path of large) unread.add(path);
    for await (const file of readFiles(shell, large, 2 * limits.changedBytes)) {
      unread.delete(file.path);
      await this.#addFile(file);
    }
    // A file of the baseline that could not be read must not be taken for unchanged, or for deleted.
    if ([...unread].some((path) => files.has(path)))
      throw new ScriptFailed('files kept changing as they were read');
  }

  #findDeleted(scan: Scan): void {
    for (const [folder, paths] of this.baseline.filesByFolder) {
      const unchanged = scan.listings.get(folder)?.unchanged;
      if (unchanged?.size === paths.length) continue;
      for (const path of paths)
        if (!unchanged?.has(path) && !scan.files.has(path)) this.#changed.set(path, undefined);
    }
  }

  /** Refuses a change whose sizes alone show that it is too large, before any file is read. */
  #assertWithinLimits(scan: Scan, unread: Set<RawName>): void {
    let [count, bytes] = [this.#changed.size, 0];
    for (const path of unread) {
      const size = sizeIn(scan.files.get(path) as Status);
      if (size === this.baseline.files.get(path)?.bytes) continue;
      count++;
      bytes += size;
    }
    if (count > limits.changedFiles || bytes > limits.changedBytes) throw tooLarge();
  }

  async #addFile(file: ReadFile): Promise<void> {
    if (this.#changed.size >= limits.changedFiles) throw tooLarge();
    this.#changed.set(file.path, { mode: file.mode, ...(await this.#store(nameOf(file.path), file)) });
  }

  /** Scans content as an artifact is scanned. Only clean content shares the pack, which any token can fetch. */
  async #store(path: string, file: Pick<ReadFile, 'bytes' | 'content'>): Promise<StoredBytes> {
    const { artifacts, tenant, known } = this.context;
    const small = file.bytes <= limits.scannedBytes ? await contentOf(file) : undefined;
    if (small && (await artifacts.isClean(path, small, known))) return this.#pack.add(small);
    const what = { origin: 'file', path: known.maskText(path) } as const;
    const stored = await artifacts.upload(tenant, small ? [small] : file.content, what, known);
    const findings = stored.scan === 'quarantined' ? stored.findings : undefined;
    return { sha256: stored.sha256, bytes: stored.bytes, uri: stored.uri, findings };
  }

  async #describe(): Promise<Pick<ChangeSet, 'files' | 'skipped'>> {
    const described: Pick<ChangeSet, 'files' | 'skipped'> = { files: [], skipped: [] };
    for (const raw of [...this.#changed.keys()].sort()) {
      const path = this.context.known.maskText(nameOf(raw));
      if (path !== nameOf(raw)) described.skipped.push({ path, reason: 'secret_in_name' });
      else if (!isUtf8(Buffer.from(raw, RAW))) described.skipped.push({ path, reason: 'name_not_utf8' });
      else described.files.push({ path, before: await this.#original(raw), after: this.#changed.get(raw) });
    }
    return described;
  }

  /** Copies a file out of the baseline. It is scanned too, because a patch shows the lines that were removed. */
  async #original(path: RawName): Promise<FileVersion | undefined> {
    const { artifacts, tenant } = this.context;
    const { files, pack } = this.baseline;
    const version = files.get(path);
    if (version?.offset === undefined || !pack) return version;
    this.#baselinePack ??= await artifacts.describe(tenant, pack, { allowQuarantined: true });
    const content = [await artifacts.readPart(tenant, this.#baselinePack, version)];
    return { mode: version.mode, ...(await this.#store(nameOf(path), { bytes: version.bytes, content })) };
  }

  async #readCommits(shell: ToolShell): Promise<Commits | undefined> {
    try {
      const found = await newObjects(shell, this.baseline.tips);
      if (!found) return undefined;
      const objects: GitObject[] = [];
      for (const { id, type, path, content } of found.objects)
        objects.push({
          id,
          type,
          ...(await this.#store(path, { bytes: content.length, content: [content] })),
        });
      return { head: found.head, objects };
    } catch (error) {
      if (!hasCode(error, 'artifact_limit')) throw error;
      return { problem: error.message };
    }
  }
}

const tooLarge = (): WritError =>
  new WritError(
    'artifact_limit',
    `more than ${limits.changedFiles} files or ${formatBytes(limits.changedBytes)} have changed, so add generated files to .gitignore`,
  );
