import type { Artifact } from '../../shared/artifact.js';
import {
  type ChangeSet,
  type FileVersion,
  modes,
  withheldVersionOf,
} from '../../shared/changes/change-set.js';
import { findRenames } from '../../shared/changes/renames.js';
import { limits } from '../../shared/limits.js';
import type { Artifacts } from '../../stores/artifacts/artifacts.js';
import { filePatchWithinTime, type Side } from './file-patch.js';

export interface PatchOptions {
  /** Whether to include the content of binary files. */
  binary: boolean;
  /** Whether to include files that are quarantined only because some text looks like a credential. */
  showsSuspected: boolean;
}

interface Pair {
  from: string;
  to: string;
  before?: FileVersion;
  after?: FileVersion;
  similarity?: number;
}

const isLink = ({ mode }: FileVersion): boolean => mode === modes.link;

/** Yields a change set as a git patch, one file at a time. Withheld files are left out. */
export async function* patchOf(
  artifacts: Artifacts,
  tenant: string,
  changes: ChangeSet,
  { binary, showsSuspected }: PatchOptions,
): AsyncGenerator<Uint8Array> {
  const described = new Map<string, Artifact>();
  const read = async (version: FileVersion): Promise<Buffer | undefined> => {
    const { uri, bytes } = version;
    if (!uri || bytes > limits.patchedFileBytes) return undefined;
    const artifact =
      described.get(uri) ?? (await artifacts.describe(tenant, uri, { allowQuarantined: showsSuspected }));
    described.set(uri, artifact);
    return artifacts.readPart(tenant, artifact, version);
  };

  const files = changes.files.filter((change) => !withheldVersionOf(change, showsSuspected));
  const renames = await findRenames(files, read);
  const renamedTo = new Map(renames.map((rename) => [rename.to, rename]));
  const renamedFrom = new Set(renames.map(({ from }) => from));
  const pairs = files.flatMap(({ path, before, after }): Pair[] => {
    const names = { from: path, to: path };
    if (renamedFrom.has(path)) return [];
    // Git shows a file that became a link, or the reverse, as a deletion and an addition.
    if (before && after && isLink(before) !== isLink(after))
      return [
        { ...names, before },
        { ...names, after },
      ];
    return [renamedTo.get(path) ?? { ...names, before, after }];
  });

  for (const { from, to, before, after, similarity } of pairs) {
    const isContentSame = before?.sha256 === after?.sha256;
    const sideOf = async (path: string, version?: FileVersion): Promise<Side | undefined> =>
      version && { path, mode: version.mode, content: isContentSame ? undefined : await read(version) };
    const sides = { before: await sideOf(from, before), after: await sideOf(to, after) };
    yield await filePatchWithinTime({ owner: tenant }, { ...sides, isContentSame, similarity, binary });
  }
}
