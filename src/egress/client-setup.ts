import { readFileSync } from 'node:fs';
import { javaKeystoreOf } from '../guest/network/java-keystore.js';
import { TRUST_FILES } from '../guest/network/trust-stores.js';
import type { NetworkAccess } from '../request/network-access.js';
import { contentOf } from '../sandboxes/content.js';
import { INPUTS } from '../sandboxes/launcher.js';
import type { ProcessSetup } from '../sandboxes/process-spec.js';
import { hostOf, LOOPBACK_NAMES } from '../shared/network/rule.js';
import type { Mirror } from './rules.js';

/** The proxy's port on the sandbox's loopback. The number is one that a workload is unlikely to use. */
export const PROXY_PORT = 3127;
export const PROXY_URL = `http://127.0.0.1:${PROXY_PORT}`;
/**
 * The value of each variable in a target's `placeholders`, for tools that refuse to start without a token.
 * The proxy adds the real credentials.
 */
const PLACEHOLDER = 'writ-placeholder';
const AWS_ORIGIN = /\.(amazonaws\.com(\.cn)?|aws)$/;
const INSTALL_SCRIPTS_HOOK = 'install-scripts.cjs';

/** Yarn 2 and later read only the YARN_ variables. */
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

/** The variables and files that a process needs at its start to trust the proxy's certificates. */
export function trustSetup(certificates: string[]): Required<ProcessSetup> {
  return {
    env: each(TRUST_VARIABLES, `${INPUTS}/${TRUST_FILES.pem}`),
    files: {
      [TRUST_FILES.pem]: contentOf(`${certificates.join('\n')}\n`),
      [TRUST_FILES.java]: contentOf(javaKeystoreOf(certificates)),
      [INSTALL_SCRIPTS_HOOK]: contentOf(
        readFileSync(new URL(`./packages/${INSTALL_SCRIPTS_HOOK}`, import.meta.url)),
      ),
    },
  };
}

/** The variables and files that make common tools use and trust the proxy. */
export function clientSetup(access: NetworkAccess, mirrors: Mirror[], certificates: string[]): ProcessSetup {
  const trust = trustSetup(certificates);
  // A loopback name bypasses the proxy and stays in the sandbox, unless a target has that host name.
  const targetHosts = access.targets.map(({ target }) => hostOf(new URL(target.origin)));
  const direct = LOOPBACK_NAMES.filter((name) => !targetHosts.includes(name)).join(',');
  const registries = mirrors.flatMap(({ name, url }) => {
    const granted = access.registries[name];
    return granted && name !== 'apt'
      ? [name === 'npm' ? npmVariables(url, granted.scripts) : pipVariables(url)]
      : [];
  });
  return {
    env: {
      ...each(
        access.targets.flatMap(({ target }) => target.placeholders),
        PLACEHOLDER,
      ),
      ...awsVariables(access),
      ...each(PROXY_VARIABLES, PROXY_URL),
      ...each(['NO_PROXY', 'no_proxy'], direct),
      ...trust.env,
      ...(access.registries.npm?.scripts === false && {
        NODE_OPTIONS: `--require ${INPUTS}/${INSTALL_SCRIPTS_HOOK}`,
      }),
      GIT_TERMINAL_PROMPT: '0',
      ...Object.assign({}, ...registries),
    },
    files: trust.files,
  };
}

/**
 * Gives an AWS SDK a dummy key and a region, so that it signs its requests and asks no metadata service. The proxy
 * replaces each signature. An origin outside AWS is also named as its service's endpoint.
 */
function awsVariables({ targets }: NetworkAccess): Record<string, string> {
  const signed = targets.flatMap(({ target: { origin, aws } }) => (aws ? [{ origin, ...aws }] : []));
  if (!signed[0]) return {};
  const endpoints = signed
    .filter(({ origin }) => !AWS_ORIGIN.test(origin))
    .map(({ service, origin }) => [`AWS_ENDPOINT_URL_${service.toUpperCase().replace(/\W/g, '_')}`, origin]);
  return {
    ...each(['AWS_ACCESS_KEY_ID', 'AWS_SECRET_ACCESS_KEY'], PLACEHOLDER),
    ...each(['AWS_REGION', 'AWS_DEFAULT_REGION'], signed[0].region),
    AWS_EC2_METADATA_DISABLED: 'true',
    ...Object.fromEntries(endpoints.reverse()),
  };
}

/** Sets an option for both npm and pnpm, since pnpm 11 does not read npm's variables. */
const npmSetting = (name: string, value: string): Record<string, string> =>
  each([`npm_config_${name}`, `pnpm_config_${name}`], value);

/** Yarn 2 and later fail on an unknown YARN_ variable, so each one used here must exist in every version. */
function npmVariables(mirror: URL, scripts: boolean): Record<string, string> {
  return {
    ...npmSetting('registry', mirror.href),
    YARN_NPM_REGISTRY_SERVER: mirror.href,
    ...(mirror.protocol === 'http:' && { YARN_UNSAFE_HTTP_WHITELIST: mirror.hostname }),
    COREPACK_NPM_REGISTRY: mirror.href.replace(/\/$/, ''),
    // Corepack refuses a package without npm's signature, which most mirrors drop. The proxy checks the
    // package's hash against the mirror's index, and corepack still checks a hash in `packageManager`.
    COREPACK_INTEGRITY_KEYS: '0',
    // Turn off the audit that slows each install, and telemetry and update requests.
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
