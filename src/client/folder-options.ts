import type { Payloads } from '../request/drafts.js';
import type { ActionOptions } from './execute.js';
import type { ObservationOf } from './results.js';

/** Runs a `files` action in one environment. */
export type RunFiles = (
  payload: Payloads['files'],
  options?: ActionOptions,
) => Promise<ObservationOf<'files'>>;

/** An upload takes no `operationId`, because its request differs each time. It is safe to repeat. */
export interface UploadOptions extends Omit<ActionOptions, 'operationId'> {
  /** Whether to include files that git ignores. Defaults to false. */
  all?: boolean;
}

export interface DownloadOptions extends Omit<ActionOptions, 'artifacts'> {
  /** Whether to replace local files that differ. By default, the download then throws and writes nothing. */
  overwrite?: boolean;
  /** Globs to leave out, relative to the downloaded folder, such as `node_modules`. Defaults to none. */
  exclude?: string[];
}

/** Paths are relative to the downloaded folder. */
export interface Downloaded {
  /** The files that were written. A file that was already the same is not listed. */
  written: string[];
  /** What was not copied, such as a `symlink` or a file that was `withheld` by its scan. */
  skipped: { path: string; reason: string }[];
}
