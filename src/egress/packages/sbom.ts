import { PackageURL } from 'packageurl-js';
import type { JsonObject } from '../../shared/json.js';
import type { FetchedPackage } from '../../shared/network/events.js';
import type { Operation } from '../../stores/ledger/operations/operation.js';

export const SBOM_PATH = 'sbom.cdx.json';

/**
 * Builds a CycloneDX 1.6 bill of materials from the packages that the proxy served. A workload cannot alter that
 * list.
 */
export function sbomOf({ operationId, createdAt }: Operation, packages: FetchedPackage[]): JsonObject {
  const components = new Map(packages.map(componentOf).map((component) => [component['bom-ref'], component]));
  return {
    bomFormat: 'CycloneDX',
    specVersion: '1.6',
    version: 1,
    metadata: {
      timestamp: createdAt,
      tools: { components: [{ type: 'application', name: 'writ' }] },
      properties: [{ name: 'writ:operationId', value: operationId }],
    },
    components: [...components].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, component]) => component),
  };
}

function componentOf({
  registry,
  name,
  version,
  file,
  hashes,
  vendor,
  architecture,
}: FetchedPackage): JsonObject & { 'bom-ref': string } {
  const [bareName = name, namespace = vendor] = name.split('/').reverse();
  const type = registry === 'apt' ? 'deb' : registry;
  const qualifiers = architecture ? { arch: architecture } : undefined;
  const purl = new PackageURL(type, namespace, bareName, version, qualifiers, undefined).toString();
  return {
    type: 'library',
    // Include the file name, since one version may have several files.
    'bom-ref': `${name}/${file}`,
    name,
    version,
    purl,
    hashes: Object.entries(hashes).map(([algorithm, content]) => ({
      alg: algorithm.replace('sha', 'SHA-'),
      content,
    })),
  };
}
