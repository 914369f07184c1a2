import { hostname } from 'node:os';
import { sha256 } from '../../shared/fingerprint.js';
import { extendRecords, readRecord } from './records.js';

// A request names the folder that it started from only by a label, which this machine alone can look up. So the
// gateway never chooses a path for `writ apply` to write to.

const labelOf = (root: string): string => sha256(`${hostname()} ${root}`).slice(0, 32);

/**
 * Remembers that a folder was copied in, and returns its label. For a subfolder of a repository, `sources` maps
 * each commit of the sandbox's history to the user's commit that it stands for.
 */
export async function recordOrigin(root: string, sources?: Record<string, string>): Promise<string> {
  const label = labelOf(root);
  const records = new Map<string, Record<string, string>>([[`origin ${label}`, { root }]]);
  if (sources) records.set(`sources ${root}`, sources);
  await extendRecords(records);
  return label;
}

export const folderLabelled = (label?: string): string | undefined =>
  label === undefined ? undefined : readRecord<string>(`origin ${label}`).root;

export const sourceCommitsOf = (root: string): Record<string, string> => readRecord(`sources ${root}`);
