import { existsSync, readFileSync } from 'node:fs';
import { userInfo } from 'node:os';
import { WritError } from '../../shared/errors.js';
import { type Build, type Bytes, outputOf, type Program, run } from './programs.js';

export const DEBIAN = 'Debian GNU/Linux 13 (trixie)';
export const KEYRING = '/usr/share/keyrings/debian-archive-keyring.gpg';
const SUITE = 'trixie';

/** What a coding agent expects, beside Debian's essential packages and apt. */
const PACKAGES = [
  ...[
    'ca-certificates',
    'curl',
    'git',
    'less',
    'netbase',
    'passwd',
    'patch',
    'procps',
    'sudo',
    'unzip',
    'xz-utils',
  ],
  ...['nodejs', 'npm', 'python-is-python3', 'python3', 'python3-pip', 'python3-venv'],
];

/** These stay in the image, and so also apply to what a sandbox installs. */
const DPKG_OPTIONS = [
  'force-unsafe-io',
  ...['doc', 'info', 'lintian', 'locale', 'man'].map((folder) => `path-exclude=/usr/share/${folder}/*`),
  'path-include=/usr/share/doc/*/copyright',
  // update-alternatives fails without the manual's folders.
  'path-include=/usr/share/man/man[0-9]',
];

const usualSource = (uri: string, suites: string): string =>
  `Types: deb\nURIs: ${uri}\nSuites: ${suites}\nComponents: main\nSigned-By: ${KEYRING}\n`;

/** Replaces all that mmdebstrap took from this machine, or was told for this build. `$1` is the new root. */
const tidyScript = (mirror: string): string => `set -e
cd "$1"
rm -rf etc/apt/apt.conf.d/99mmdebstrap etc/apt/sources.list etc/apt/sources.list.d/* etc/resolv.conf
find usr/share/info usr/share/lintian usr/share/locale usr/share/man var/log ! -type d -delete
find usr/share/doc -type f ! -name copyright -delete
echo sandbox >etc/hostname
: >etc/resolv.conf
cat >etc/apt/sources.list.d/debian.sources <<END
${usualSource(mirror, `${SUITE} ${SUITE}-updates`)}
${usualSource(`${mirror}-security`, `${SUITE}-security`)}END
`;

export interface Mirrors {
  mirror?: string;
  securityMirror?: string;
}

export const APT_ADVICE = `Check the packages' names and the connection to the mirror. A missing signing key needs a newer debian-archive-keyring, one that knows ${DEBIAN}.`;

const MIRROR = /https?:\/\/[\w.:[\]-]+(\/[\w./~%+-]*)?/;
/** mmdebstrap has no option that prints its sources, so it is stopped as soon as it has written them. */
const PRINT_SOURCES = `mmdebstrap --mode=chrootless --skip=check/chrootless --variant=extract --architectures=amd64 \\
  --setup-hook='cat "$1"/etc/apt/sources.list "$1"/etc/apt/sources.list.d/*; exit 1' ${SUITE} /dev/null 2>&1 | grep -E '^(deb|URIs:) ' || :`;

export function checkMirrors({ mirror, securityMirror }: Mirrors): void {
  if ([mirror, securityMirror].every((url) => url === undefined || MIRROR.exec(url)?.[0] === url)) return;
  throw new WritError(
    'invalid_request',
    'A mirror must be an http or https address with no password in it. Give one like http://mirror.example.com/debian.',
  );
}

/** Asks mmdebstrap for the address of Debian's archive. */
async function usualMirror({ signal }: Build): Promise<string> {
  const [url] = MIRROR.exec(String(await run(['sh', '-c', PRINT_SOURCES], { signal, cwd: '/' }))) ?? [];
  if (url) return url;
  throw new WritError(
    'image_build_failed',
    `mmdebstrap does not know where the archive of ${DEBIAN} is. Install a newer mmdebstrap.`,
  );
}

/** The lines of a sources.list, each of which accepts only what Debian has signed. */
export async function sourcesOf(build: Build, given: Mirrors): Promise<string[]> {
  const mirror = given.mirror ?? (await usualMirror(build));
  const securityMirror = given.securityMirror ?? `${await usualMirror(build)}-security`;
  return [`${mirror} ${SUITE}`, `${mirror} ${SUITE}-updates`, `${securityMirror} ${SUITE}-security`].map(
    (source) => `deb [signed-by=${KEYRING}] ${source} main`,
  );
}

export function checkPackageNames(packages: string[]): void {
  const wrong = packages.find((name) => !/^[a-z0-9][a-z0-9.+-]+$/.test(name));
  if (wrong === undefined) return;
  throw new WritError(
    'invalid_request',
    `${JSON.stringify(wrong)} is not the name of a Debian package. Give one name to each --package.`,
  );
}

/**
 * Reads how this machine's apt reaches a mirror: its proxy, and whether it checks dates, which a snapshot of the
 * archive needs turned off. The proxy goes by the environment, since its address may hold a password.
 */
export async function aptAccess({ signal }: Build): Promise<{ settings: string[]; env: NodeJS.ProcessEnv }> {
  const dump = String(await run(['apt-config', 'dump', 'Acquire'], { signal }));
  const proxy = (scheme: string): string | undefined =>
    dump.match(new RegExp(`^Acquire::${scheme}::Proxy "(\\w+://.+)";$`, 'im'))?.[1] ??
    process.env[`${scheme}_proxy`];
  return {
    settings: dump.match(/^Acquire::Check-(Valid-Until|Date) "\w+";$/gim) ?? [],
    env: { http_proxy: proxy('http'), https_proxy: proxy('https'), no_proxy: process.env.no_proxy },
  };
}

const isRoot = (): boolean => process.getuid?.() === 0;

export const debianRootPrograms = (): Program[] => [
  'mmdebstrap',
  ...(isRoot() ? [] : ['newuidmap' as const]),
];

/** Refuses a user who lacks the range of ids that mmdebstrap's user namespace needs. */
export function requireSubordinateIds(): void {
  if (isRoot()) return;
  const { username, uid } = userInfo();
  const hasRange = (file: string): boolean =>
    existsSync(file) &&
    readFileSync(file, 'utf8')
      .split('\n')
      .some((line) => [username, String(uid)].some((owner) => line.startsWith(`${owner}:`)));
  if (['/etc/subuid', '/etc/subgid'].every(hasRange)) return;
  throw new WritError(
    'feature_unavailable',
    `To install Debian's packages without root, ${username} needs a range in /etc/subuid and /etc/subgid. Choose a range that those files do not list yet, as in: sudo usermod --add-subuids 1000000-1065535 --add-subgids 1000000-1065535 ${username}`,
  );
}

/** Installs Debian, with these packages added, and yields it as a tar. */
export async function* debianRoot(build: Build, mirrors: Mirrors, packages: string[]): Bytes {
  const sources = await sourcesOf(build, mirrors);
  const { settings, env } = await aptAccess(build);
  yield* outputOf(
    [
      'mmdebstrap',
      ...['--mode=unshare', '--variant=apt', '--format=tar', '--architectures=amd64'],
      `--include=${[...PACKAGES, ...packages].join(',')}`,
      ...settings.map((setting) => `--aptopt=${setting}`),
      ...DPKG_OPTIONS.map((option) => `--dpkgopt=${option}`),
      `--customize-hook=${tidyScript(await usualMirror(build))}`,
      ...[SUITE, '-', ...sources],
    ],
    {
      signal: build.signal,
      // Not the scratch folder: the user namespace's root is another user, who cannot enter the home.
      cwd: '/',
      env: { ...env, TMPDIR: process.env.TMPDIR },
      advice: APT_ADVICE,
      onLine(line) {
        const step = line.match(/^I: ((downloading|extracting|installing|creating) .*)\.\.\.$/)?.[1];
        if (step) build.progress(`Debian: ${step}`);
      },
    },
  );
}
