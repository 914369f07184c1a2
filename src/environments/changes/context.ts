import type { ToolRunner } from '../../sandboxes/tool-run.js';
import { hasCode, hasErrno, messageOf } from '../../shared/errors.js';
import type { KnownSecrets } from '../../shared/secrets/known-secrets.js';
import type { Artifacts } from '../../stores/artifacts/artifacts.js';

/** A sandbox whose changes are tracked, with the store that holds them. */
export interface ChangesContext {
  artifacts: Artifacts;
  tenant: string;
  sandboxId: string;
  tools: ToolRunner;
  /** A file that contains one of these secrets is quarantined. */
  known: KnownSecrets;
}

/** Stores a JSON document, and returns its URI. */
export async function storeDocument(
  { artifacts, tenant }: ChangesContext,
  path: string,
  document: object,
): Promise<string> {
  const content = [Buffer.from(JSON.stringify(document))];
  return (await artifacts.upload(tenant, content, { origin: 'snapshot', path })).uri;
}

/**
 * Describes a failure to read a workspace. Such a failure must not fail the action or block a stop, so it is
 * stored in place of the changes. A failure of the store or the sandbox is rethrown for the caller to handle.
 */
export function problemOf(error: unknown, { known }: ChangesContext): string {
  if (hasCode(error, 'store_unavailable', 'sandbox_lost')) throw error;
  return hasErrno(error, 'ENOSPC', 'EDQUOT') ? "the host's disk is full" : known.maskText(messageOf(error));
}
