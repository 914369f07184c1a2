import { inspectDestination } from '../../client/adapters/local-folder/destination.js';
import type { WritClient } from '../../client/client.js';
import {
  type Artifact,
  describeQuarantine,
  isOnlySuspected,
  type SkippedArtifact,
} from '../../shared/artifact.js';
import { hasCode } from '../../shared/errors.js';
import type { OperationRecord } from '../../shared/record.js';
import { countOf } from '../../shared/text.js';
import { printLines } from '../print.js';
import type { FolderWriter, IncomingFile, WriteResult } from './folder-writer.js';

export interface SaveOptions {
  /** Maps a workspace path to its name in the destination folder. Defaults to the same path. */
  nameOf?: (path: string) => string;
  /**
   * Whether the user asked for a single file. Keeping the user's version then counts as a conflict. Defaults
   * to false.
   */
  isOneFile?: boolean;
  /** Warnings that were already printed, and are not repeated. */
  warnings?: string[];
}

const filesOf = ({ artifacts }: OperationRecord): Artifact[] =>
  artifacts.filter(({ origin }) => origin === 'file');

/**
 * Writes an operation's files into a folder, and reports each one that is left out. Returns false if any was
 * refused.
 */
export async function saveArtifacts(
  client: WritClient,
  record: OperationRecord,
  writer: FolderWriter,
  { nameOf = (path) => path, isOneFile = false, warnings = [] }: SaveOptions = {},
): Promise<boolean> {
  const results: [Artifact, WriteResult][] = [];
  for (const artifact of filesOf(record)) {
    const result = await writer.write(toIncomingFile(client, artifact, nameOf(artifact.path)));
    const isRefusal = isOneFile && result.state === 'kept';
    results.push([artifact, isRefusal ? { state: 'conflict', why: 'you have changed it' } : result]);
  }
  await writer.finish();

  const count = (...states: WriteResult['state'][]): number =>
    results.filter(([, { state }]) => states.includes(state)).length;
  const lines = results.flatMap(([artifact, result]) =>
    result.state === 'written' ? warningAbout(artifact, warnings) : describeOmission(artifact, result),
  );
  if (count('git') > 0) lines.push(`not written: ${countOf(count('git'), 'file')} in git's own directory`);
  if (count('conflict') > 0)
    lines.push(
      "Your files are as you left them. Read the sandbox's with `writ artifact get URI`, or overwrite yours with --force.",
    );
  await printNotices(lines);
  const isAllGit = results.length > 0 && count('git') === results.length;
  return count('conflict', 'failed') === 0 && !isAllGit;
}

function toIncomingFile(client: WritClient, artifact: Artifact, name: string): IncomingFile {
  const { path, sha256, mode, uri, scan } = artifact;
  const open: IncomingFile['open'] = async () => {
    // Refuse a quarantined file here unless it is only suspected, because the gateway would serve it to an
    // admin. An admin who wants such a file must ask for it with `writ artifact get`.
    if (scan === 'quarantined' && !isOnlySuspected(artifact)) throw new Error(whyWithheld(artifact));
    const { content } = await client.download(uri).catch((error) => {
      throw hasCode(error, 'artifact_quarantined') ? new Error(whyWithheld(artifact)) : error;
    });
    return content;
  };
  return { path, name, sha256, mode, open };
}

const whyWithheld = ({ findings }: Artifact): string =>
  `withheld for ${findings.join(', ')}; an admin can fetch it with \`writ artifact get\``;

function warningAbout(artifact: Artifact, seen: string[]): string[] {
  const warning = describeQuarantine(artifact);
  return artifact.scan === 'quarantined' && !seen.includes(warning) ? [`warning: ${warning}`] : [];
}

function describeOmission({ path, uri }: Artifact, result: WriteResult): string[] {
  if ('why' in result) return [`not written: ${path} (${result.why}) ${uri}`];
  return result.state === 'kept' ? [`kept as you have it: ${path} (the sandbox has not changed it)`] : [];
}

/**
 * For `writ run` without --out: reports each quarantined file. Returns false if any of them is withheld from
 * the caller.
 */
export async function checkArtifacts(
  client: WritClient,
  record: OperationRecord,
  { warnings = [] }: SaveOptions,
): Promise<boolean> {
  const quarantined = filesOf(record).filter(({ scan }) => scan === 'quarantined');
  const suspected = quarantined.find(isOnlySuspected);
  const isAdmin = suspected !== undefined && (await mayFetch(client, suspected));
  const withheld = quarantined.filter((one) => !(isAdmin && isOnlySuspected(one)));
  await printNotices(
    quarantined.flatMap((one) =>
      withheld.includes(one) ? `${one.path} is ${whyWithheld(one)}` : warningAbout(one, warnings),
    ),
  );
  return withheld.length === 0;
}

/** Whether the caller may download the file. It asks from the end of the file, so no content is transferred. */
async function mayFetch(client: WritClient, { uri, bytes }: Artifact): Promise<boolean> {
  try {
    await client.download(uri, bytes);
    return true;
  } catch (error) {
    if (hasCode(error, 'artifact_quarantined')) return false;
    throw error;
  }
}

/**
 * Reports the files that the operation did not store. Returns false if any is missing from the folder, apart
 * from symbolic links that the folder already has.
 */
export async function reportSkipped(
  skipped: SkippedArtifact[],
  root: string,
  nameOf: (path: string) => string,
): Promise<boolean> {
  let isComplete = true;
  for (const { path, reason } of skipped.filter((one) => one.reason !== 'not_found')) {
    const hasOwnLink = reason === 'symlink' && (await inspectDestination(root, nameOf(path))).type === 'link';
    await printNotices([
      hasOwnLink ? `kept as you have it: ${path} (symlink)` : `not copied: ${path} (${reason})`,
    ]);
    isComplete &&= hasOwnLink;
  }
  return isComplete;
}

function printNotices(lines: string[]): Promise<void> {
  return printLines(
    lines.map((line) => `writ: ${line}`),
    'stderr',
  );
}
