import type { ChangeSource } from '../client/changes.js';
import { Writ, type WritOptions } from '../client/writ.js';
import { type ApplyOptions, type ApplyResult, applyChanges } from './apply/apply-changes.js';
import { connect as connectClient } from './connect.js';
import { type Uploaded, uploadWorkspace } from './copy/upload-folder.js';

/**
 * Connects as the `writ` command does: to WRIT_URL if that is set, or else to the local stack, which is
 * started if needed.
 */
export async function connect(options: Omit<WritOptions, 'url' | 'token'> = {}): Promise<Writ> {
  const { connection } = await connectClient(options, { startIfDown: true });
  return new Writ({ ...connection, ...options });
}

/**
 * Uploads a folder as `--from` does, and returns the request's `environment.workspace`. With `all`, files that git
 * ignores are copied too.
 */
export async function workspaceFrom(
  writ: Writ,
  folder: string,
  { all = false } = {},
): Promise<Uploaded['workspace']> {
  return (await uploadWorkspace(writ.api, { from: folder, all })).workspace;
}

/** Merges what an operation or an environment has changed into a folder on this machine, as `writ apply` does. */
export function apply(writ: Writ, source: ChangeSource, options?: ApplyOptions): Promise<ApplyResult> {
  return applyChanges(writ.api, source, options);
}
