import type { Provenance } from '../../stores/artifacts/artifacts.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';

/** Says which operation made an artifact, and how. */
export function provenanceOf(
  { tenant, key }: Operation,
  origin: Provenance['origin'],
  path: string,
  mode = '0644',
): Provenance {
  return { tenant, operationKey: key, origin, path, mode };
}
