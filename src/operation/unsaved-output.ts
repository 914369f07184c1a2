import type { Artifact } from '../shared/artifact.js';
import { asJson, type JsonObject, mapStrings } from '../shared/json.js';
import type { Outcome } from '../shared/outcome.js';
import { artifactUri } from '../stores/artifacts/artifacts.js';
import type { Operation } from '../stores/ledger/operations/operation.js';

/**
 * An outcome names the URIs of its output before that output is stored. This returns the result without the URIs of
 * output that was never stored, because the host was lost or the ledger was restored from a backup made in between.
 */
export function resultWithoutUnsaved(
  { tenant, key, saving }: Operation,
  { result, spooled, answers = [], reports = [] }: Outcome,
  stored: Artifact[],
): JsonObject | undefined {
  if (!result || saving?.error?.code !== 'sandbox_lost') return result;
  const unsaved = new Set([
    ...[...(spooled?.streams ?? []), ...answers].map((path) => artifactUri(tenant, key, 'output', path)),
    ...reports.map(({ path }) => artifactUri(tenant, key, 'report', path)),
  ]);
  for (const { uri } of stored) unsaved.delete(uri);
  return asJson(mapStrings(result, (text) => (unsaved.has(text) ? undefined : text)));
}
