import { createHash } from 'node:crypto';
import type { RawName } from '../../sandboxes/transfer.js';
import type { FileVersion } from '../../shared/changes/change-set.js';
import { WritError } from '../../shared/errors.js';
import { parentsOf } from '../../shared/fields.js';
import { limits } from '../../shared/limits.js';
import { type ChangesContext, problemOf, storeDocument } from './context.js';
import { readRepository } from './git.js';
import { folderOf, type Listings, type Status } from './list-folders.js';
import { Pack } from './pack.js';
import { contentOf, type ReadFile, readFiles } from './read-files.js';
import { isSettled, scanWorkspace, setAside } from './scan.js';
import { ToolShell } from './tool-shell.js';

/** What is stored of a workspace when it has been filled. A file's `offset` is its place in the pack. */
interface StoredBaseline {
  version: 1;
  label?: string;
  /** Folders that are no part of the workspace, such as volumes. */
  excluded: string[];
  /** Set if the files could not be read. */
  problem?: string;
  /** The URI of the artifact that holds the files' content. */
  pack?: string;
  files: [RawName, FileVersion][];
  /** The commits that the repository's refs pointed to. */
  tips: string[];
}

/** A baseline, with what this worker has learned of one sandbox's files. */
export interface Baseline extends Omit<StoredBaseline, 'files'> {
  files: Map<RawName, FileVersion>;
  folders: Set<RawName>;
  /** The paths of the files directly in each folder. */
  filesByFolder: Map<RawName, RawName[]>;
  /** The status that a file had when it last matched the baseline. As with git's index, it need not be read again. */
  unchanged: Map<RawName, Status>;
  lastListings?: Listings;
}

/** By sandbox id, least recently used first. Without its entry, a sandbox has all its files read once more. */
const cache = new Map<string, Baseline>();
const MAX_CACHED_FILES = 200_000;
const MAX_CACHED_SANDBOXES = 256;

function remember(sandboxId: string, baseline: Baseline): Baseline {
  cache.delete(sandboxId);
  let files = [...cache.values()].reduce((sum, other) => sum + other.files.size, baseline.files.size);
  for (const [id, other] of cache) {
    if (files <= MAX_CACHED_FILES && cache.size < MAX_CACHED_SANDBOXES) break;
    cache.delete(id);
    files -= other.files.size;
  }
  cache.set(sandboxId, baseline);
  return baseline;
}

export const forgetBaseline = (sandboxId: string): void => void cache.delete(sandboxId);

function foldersOf(paths: Iterable<RawName>): Set<RawName> {
  const parents = new Set<RawName>();
  for (const path of paths) parents.add(path.slice(0, path.lastIndexOf('/') + 1));
  return new Set([...parents].flatMap((parent) => parentsOf(`${parent}name`)));
}

function opened(stored: StoredBaseline): Baseline {
  const files = new Map(stored.files);
  const filesByFolder = new Map<RawName, RawName[]>();
  for (const path of files.keys()) {
    const paths = filesByFolder.get(folderOf(path)) ?? [];
    paths.push(path);
    filesByFolder.set(folderOf(path), paths);
  }
  return { ...stored, files, filesByFolder, folders: foldersOf(files.keys()), unchanged: new Map() };
}

/**
 * Records a workspace that has just been filled, to compare it with later. Returns the URIs of the artifacts
 * that hold the record, the first of which `loadBaseline` takes.
 */
export async function recordBaseline(
  context: ChangesContext,
  { label, excluded }: Pick<StoredBaseline, 'label' | 'excluded'>,
): Promise<string[]> {
  const { artifacts, tenant, known } = context;
  const pack = new Pack((content) =>
    artifacts.upload(tenant, content, { origin: 'snapshot', path: 'baseline.pack' }, known),
  );
  const stored: StoredBaseline = { version: 1, label, excluded, files: [], tips: [] };
  const unchanged = new Map<RawName, Status>();
  let lastListings: Listings | undefined;
  try {
    await ToolShell.with(context.tools, async (shell) => {
      const { tracked, tips } = await readRepository(shell);
      const [files, folders] = [new Set(tracked), foldersOf(tracked ?? [])];
      const scan = await scanWorkspace(shell, {
        // If git cannot say which ignored files it tracks, include them all, so that no edit is missed.
        isKnown: (path, isFolder) => !tracked || (isFolder ? folders : files).has(path),
        excluded,
        requester: { owner: tenant },
      });
      stored.tips = tips;
      for await (const file of readFiles(shell, [...scan.files.keys()], limits.uploadBytes)) {
        const isKept = file.bytes <= limits.patchedFileBytes;
        const content = isKept ? await pack.add(await contentOf(file)) : await hashed(file);
        stored.files.push([file.path, { mode: file.mode, ...content }]);
        const status = scan.files.get(file.path);
        if (status && isSettled(status, scan)) unchanged.set(file.path, status);
      }
      setAside(scan, unchanged);
      lastListings = scan.listings;
    });
    stored.pack = await pack.finish();
  } catch (error) {
    pack.abandon();
    Object.assign(stored, { files: [], problem: problemOf(error, context) });
  }
  const uri = await storeDocument(context, 'baseline.json', stored);
  remember(context.sandboxId, { ...opened(stored), unchanged, lastListings });
  return stored.pack ? [uri, stored.pack] : [uri];
}

export async function hashed({ content, bytes }: ReadFile): Promise<{ sha256: string; bytes: number }> {
  const hash = createHash('sha256');
  for await (const chunk of content) hash.update(chunk);
  return { sha256: hash.digest('hex'), bytes };
}

export async function loadBaseline(
  { artifacts, tenant, sandboxId }: ChangesContext,
  uri: string,
): Promise<Baseline> {
  const cached = cache.get(sandboxId);
  if (cached) return remember(sandboxId, cached);
  const content = await artifacts.open(tenant, await artifacts.describe(tenant, uri));
  const stored: StoredBaseline = JSON.parse(String(await contentOf({ content })));
  if (stored.version !== 1)
    throw new WritError('state_incompatible', 'a newer Writ recorded the baseline, so upgrade Writ');
  return remember(sandboxId, opened(stored));
}
