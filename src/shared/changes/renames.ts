import { KiB } from '../limits.js';
import { type FileChange, type FileVersion, isBinary, modes } from './change-set.js';

/** Git's default: a file is a rename if it shares half of its content with a deleted file. */
const LEAST_SIMILARITY = 0.5;
/** Beyond these limits, only files that moved unchanged are paired. */
const MAX_COMPARISONS = 1000;
const LARGEST_COMPARED_BYTES = 256 * KiB;

export interface Rename {
  from: string;
  to: string;
  before: FileVersion;
  after: FileVersion;
  /** From 0.5 to 1. */
  similarity: number;
}

/** Returns a version's content, or undefined if it cannot be had. */
type Read = (version: FileVersion) => Promise<Buffer | undefined>;
type Candidate = { path: string; version: FileVersion };

const nameOf = (path: string): string => path.slice(path.lastIndexOf('/') + 1);
const identityOf = ({ sha256, mode }: FileVersion): string => `${sha256} ${mode === modes.link}`;

/** Pairs deleted files with added files that have the same or similar content. */
export async function findRenames(changes: FileChange[], read: Read): Promise<Rename[]> {
  const deleted = new Set<Candidate>();
  const added = new Set<Candidate>();
  for (const { path, before, after } of changes) {
    if (before?.bytes && !after) deleted.add({ path, version: before });
    if (after?.bytes && !before) added.add({ path, version: after });
  }
  const renames: Rename[] = [];
  const pair = (from: Candidate, to: Candidate, similarity: number): void => {
    if (!deleted.has(from) || !added.has(to)) return;
    deleted.delete(from);
    added.delete(to);
    renames.push({ from: from.path, to: to.path, before: from.version, after: to.version, similarity });
  };

  // Among identical files, prefer the one that kept its name, as when a folder was moved.
  for (const keyOf of [
    ({ path, version }: Candidate) => `${identityOf(version)} ${nameOf(path)}`,
    ({ version }: Candidate) => identityOf(version),
  ]) {
    const byKey = new Map([...deleted].map((from) => [keyOf(from), from]));
    for (const to of added) {
      const from = byKey.get(keyOf(to));
      if (from) pair(from, to, 1);
    }
  }

  if (deleted.size === 0 || added.size === 0 || deleted.size * added.size > MAX_COMPARISONS) return renames;
  const [sources, targets] = [await withLines(deleted, read), await withLines(added, read)];
  const scored = sources.flatMap(([from, earlier]) =>
    targets.map(([to, later]) => {
      const size = Math.max(from.version.bytes, to.version.bytes);
      return { from, to, similarity: Math.min(0.99, sharedBytes(earlier, later) / size) };
    }),
  );
  for (const { from, to, similarity } of scored.sort((one, other) => other.similarity - one.similarity))
    if (similarity >= LEAST_SIMILARITY) pair(from, to, similarity);
  return renames;
}

/** For each distinct line of a text, how many bytes its occurrences take. */
type Lines = Map<string, number>;

async function withLines(candidates: Set<Candidate>, read: Read): Promise<[Candidate, Lines][]> {
  const texts: [Candidate, Lines][] = [];
  for (const candidate of candidates) {
    const { version } = candidate;
    if (version.mode === modes.link || version.bytes > LARGEST_COMPARED_BYTES) continue;
    const content = await read(version);
    if (!content || isBinary(content)) continue;
    const lines: Lines = new Map();
    for (const line of content.toString('latin1').split(/(?<=\n)/))
      lines.set(line, (lines.get(line) ?? 0) + line.length);
    texts.push([candidate, lines]);
  }
  return texts;
}

function sharedBytes(one: Lines, other: Lines): number {
  let bytes = 0;
  for (const [line, size] of one) bytes += Math.min(size, other.get(line) ?? 0);
  return bytes;
}
