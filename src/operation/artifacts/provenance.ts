import type { Provenance } from '../../stores/artifacts/artifacts.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';

export function provenanceOf(
  { tenant, key }: Operation,
  origin: Provenance['origin'],
  path: string,
  mode = '0644',
): Provenance {
  return { tenant, operationKey: key, origin, path, mode };
}
