import { readFileSync } from 'node:fs';
import type { NetworkAccess } from '../request/network-access.js';
import { contentOf } from '../sandboxes/content.js';
import { INPUTS } from '../sandboxes/launcher.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import { hostOf, LOOPBACK_NAMES, portOf } from '../shared/network/rule.js';
import type { Mirror } from './rules.js';

/** On the sandbox's own loopback. Few programs of a workload would pick it. */
export const PROXY_PORT = 3127;
export const PROXY_URL = `http://127.0.0.1:${PROXY_PORT}`;
const PLACEHOLDER = 'writ-placeholder';

/** Yarn 2 and later read only their own. */
const PROXY_VARIABLES = [
  'HTTP_PROXY',
  'HTTPS_PROXY',
  'http_proxy',
  'https_proxy',
  'YARN_HTTP_PROXY',
  'YARN_HTTPS_PROXY',
];
const TRUST_VARIABLES = [
  'SSL_CERT_FILE',
  'CURL_CA_BUNDLE',
  'GIT_SSL_CAINFO',
  'REQUESTS_CA_BUNDLE',
  'PIP_CERT',
  'NODE_EXTRA_CA_CERTS',
  'CARGO_HTTP_CAINFO',
  'AWS_CA_BUNDLE',
  'DENO_CERT',
];

const each = (names: string[], value: string): Record<string, string> =>
  Object.fromEntries(names.map((name) => [name, value]));

/** What a process must have from its start to trust the proxy. */
export function trustSetup(certificates: string[]): Required<ProcessSetup> {
  return {
    env: each(TRUST_VARIABLES, `${INPUTS}/ca.pem`),
    files: {
      'ca.pem': contentOf(`${certificates.join('\n')}\n`),
      'node-preload.cjs': contentOf(readFileSync(new URL('./node-preload.cjs', import.meta.url))),
    },
  };
}

/** The variables and files by which common tools find the proxy, and trust it. `login` is for a lasting environment. */
export function clientSetup(
  reach: NetworkAccess,
  mirrors: Mirror[],
  certificates: string[],
  login?: string,
): ProcessSetup {
  const trust = trustSetup(certificates);
  const proxyUrl = login ? PROXY_URL.replace('//', `//writ:${login}@`) : PROXY_URL;
  // With no port of its own, a mirror on loopback has to be asked for through the proxy.
  const detour = login &&
    localMirrors(reach, mirrors).length > 0 && {
      ...npmSetting('noproxy', 'writ.invalid'),
      PIP_PROXY: proxyUrl,
    };
  // Loopback is the sandbox's own, unless a target has that very name.
  const taken = reach.targets.map(({ target }) => hostOf(new URL(target.origin)));
  const direct = LOOPBACK_NAMES.filter((name) => !taken.includes(name)).join(',');
  const registries = mirrors.flatMap(({ name, url }) => {
    const granted = reach.registries[name];
    return granted ? [name === 'npm' ? npmVariables(url, granted.scripts) : pipVariables(url)] : [];
  });
  return {
    env: {
      ...each(
        reach.targets.flatMap(({ target }) => target.placeholders),
        PLACEHOLDER,
      ),
      ...each(PROXY_VARIABLES, proxyUrl),
      ...detour,
      ...each(['NO_PROXY', 'no_proxy'], direct),
      ...trust.env,
      NODE_USE_ENV_PROXY: '1',
      NODE_OPTIONS: `--require ${INPUTS}/node-preload.cjs`,
      GIT_TERMINAL_PROMPT: '0',
      ...Object.assign({}, ...registries),
    },
    files: trust.files,
  };
}

/**
 * The ports that lead out. No client takes a proxy to loopback, so a mirror on the host's loopback
 * gets the same port on the sandbox's.
 */
export function portsOf(reach: NetworkAccess, mirrors: Mirror[]): Map<number, URL | undefined> {
  return new Map([
    [PROXY_PORT, undefined],
    ...localMirrors(reach, mirrors).map(({ url }) => [portOf(url), url] as const),
  ]);
}

function localMirrors({ registries }: NetworkAccess, mirrors: Mirror[]): Mirror[] {
  return mirrors.filter(({ name, url }) => registries[name] && LOOPBACK_NAMES.includes(hostOf(url)));
}

/** pnpm 11 no longer reads npm's variables. */
const npmSetting = (name: string, value: string): Record<string, string> =>
  each([`npm_config_${name}`, `pnpm_config_${name}`], value);

/** Yarn 2 and later stop at a YARN_ variable that they do not know, so each of these must exist in every version. */
function npmVariables(mirror: URL, scripts: boolean): Record<string, string> {
  return {
    ...npmSetting('registry', mirror.href),
    YARN_NPM_REGISTRY_SERVER: mirror.href,
    ...(mirror.protocol === 'http:' && { YARN_UNSAFE_HTTP_WHITELIST: mirror.hostname }),
    COREPACK_NPM_REGISTRY: mirror.href.replace(/\/$/, ''),
    // These would be blocked, and fill the Observation with noise.
    ...each(['npm_config_audit', 'YARN_ENABLE_TELEMETRY'], 'false'),
    ...npmSetting('update_notifier', 'false'),
    ...(!scripts && {
      WRIT_INSTALL_SCRIPTS: 'off',
      ...npmSetting('ignore_scripts', 'true'),
      YARN_ENABLE_SCRIPTS: 'false',
    }),
  };
}

function pipVariables(mirror: URL): Record<string, string> {
  return {
    ...each(['PIP_INDEX_URL', 'UV_DEFAULT_INDEX'], mirror.href),
    PIP_DISABLE_PIP_VERSION_CHECK: '1',
    ...(mirror.protocol === 'http:' && { PIP_TRUSTED_HOST: mirror.host }),
  };
}
