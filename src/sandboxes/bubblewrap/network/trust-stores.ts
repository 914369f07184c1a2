import { existsSync, readdirSync, realpathSync } from 'node:fs';
import { join } from 'node:path';
import { TRUST_FILES } from '../../../guest/network/trust-stores.js';
import { SYSTEM_BUNDLES } from '../../../shared/certificates.js';
import type { ProcessSetup } from '../../process-spec.js';
import type { Host } from '../host.js';
import { SANDBOX_ROOT } from '../root-view.js';

const SYSTEM_KEYSTORES = ['/etc/ssl/certs/java/cacerts', '/etc/pki/ca-trust/extracted/java/cacerts'];
const JDKS = '/usr/lib/jvm';
/** A JDK's own trust store, seen from the JDK's folder, from its `lib`, or from those of a conda environment. */
const KEYSTORE_PATHS = ['lib', 'jre/lib', '.', 'lib/jvm/lib', 'jvm/lib'].map(
  (lib) => `${lib}/security/cacerts`,
);

const found = new WeakMap<Host, { file: string; path: string }[]>();

function findStores({ view }: Host): { file: string; path: string }[] {
  const jdks = existsSync(JDKS) ? readdirSync(JDKS).map((name) => join(JDKS, name)) : [];
  const keystores = [...jdks, ...view.mounts.map(({ path }) => path)].flatMap((folder) =>
    KEYSTORE_PATHS.map((path) => join(folder, path)),
  );
  const stores = (file: string, paths: string[]): { file: string; path: string }[] =>
    [...new Set(paths.filter(existsSync).map((path) => realpathSync(path)))].map((path) => ({ file, path }));
  return [
    ...stores(TRUST_FILES.pem, SYSTEM_BUNDLES),
    ...stores(TRUST_FILES.java, [...SYSTEM_KEYSTORES, ...keystores]),
  ];
}

/**
 * The bubblewrap arguments that show a process's trust files in place of the system's and Java's trust stores.
 * `inputs` is the process's folder of inputs, as the holder sees it.
 */
export function trustStoreMounts(
  host: Host,
  holderPid: number,
  inputs: string,
  setup?: ProcessSetup,
): string[] {
  if (!setup?.files?.[TRUST_FILES.pem]) return [];
  const stores = found.get(host) ?? findStores(host);
  found.set(host, stores);
  return stores
    .filter(
      ({ file, path }) => setup.files?.[file] && existsSync(`/proc/${holderPid}/root${SANDBOX_ROOT}${path}`),
    )
    .flatMap(({ file, path }) => ['--ro-bind', `${inputs}/${file}`, path]);
}
