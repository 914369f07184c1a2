import { isOnlySuspected } from '../artifact.js';

/** Git's modes for a file, an executable file and a symbolic link. */
export const modes = { file: '100644', executable: '100755', link: '120000' } as const;
export type Mode = (typeof modes)[keyof typeof modes];

/** Some bytes, and where they are stored. */
export interface StoredBytes {
  sha256: string;
  bytes: number;
  /** The artifact that holds the bytes. Absent if the original file was too large to keep. */
  uri?: string;
  /** Where the bytes begin in the artifact, which may hold many files. Default: 0. */
  offset?: number;
  /** Set if the bytes are quarantined: the scanner rules that matched. */
  findings?: string[];
}

/** One version of a file. The content of a symbolic link is its target. */
export interface FileVersion extends StoredBytes {
  mode: Mode;
}

/** An added file has no `before`, and a deleted file has no `after`. A rename is one of each. */
export interface FileChange {
  path: string;
  before?: FileVersion;
  after?: FileVersion;
}

/** An uncompressed git object. */
export interface GitObject extends StoredBytes {
  id: string;
  type: 'commit' | 'tree' | 'blob';
}

/** The commits that lead to the sandbox's HEAD and were made there, parents first, with their trees and files. */
export type Commits = { head: string; objects: GitObject[] } | { problem: string };

/** How a workspace differs from its baseline: the files that it had when it was first filled. */
export interface ChangeSet {
  version: 1;
  /** Equal for change sets that are successive states of one workspace. */
  lineage: string;
  /** The request's `trackChanges.label`. */
  label?: string;
  capturedAt: string;
  files: FileChange[];
  /** Changed files that cannot be described. */
  skipped: { path: string; reason: 'name_not_utf8' | 'secret_in_name' }[];
  commits?: Commits;
}

/** What is stored for a workspace: its changes, or why they could not be read. */
export type StoredChanges = ChangeSet | { version: 1; problem: string };

/** The API's answer about changes. Those of a running environment are read by a `diff` operation. */
export type ChangesAnswer = ChangeSet | { runningEnvironment: string };

export const isSameVersion = (one?: FileVersion, other?: FileVersion): boolean =>
  one?.sha256 === other?.sha256 && one?.mode === other?.mode;

/** Whether the bytes must not be shown. `showsSuspected` allows those that only look like a credential. */
export function isWithheld({ findings }: StoredBytes, showsSuspected: boolean): boolean {
  return findings !== undefined && !(showsSuspected && isOnlySuspected({ findings }));
}

/** The version that keeps a change out of a patch, if there is one. */
export const withheldVersionOf = (change: FileChange, showsSuspected: boolean): FileVersion | undefined =>
  [change.after, change.before].find((version) => version && isWithheld(version, showsSuspected));

export const whyWithheld = ({ findings = [], uri }: StoredBytes): string =>
  `withheld for ${findings.join(', ')}; an admin can fetch it with \`writ artifact get ${uri}\``;

export const whySkipped = ({ reason }: ChangeSet['skipped'][number]): string =>
  reason === 'name_not_utf8' ? 'its name is not UTF-8' : 'its name contains a secret';

/** Git's test for a binary file: a zero byte near the start. */
export const isBinary = (content: Uint8Array): boolean => content.subarray(0, 8000).includes(0);
