import type { IncomingMessage } from 'node:http';
import { buffer } from 'node:stream/consumers';
import semver from 'semver';
import { upTo } from '../../shared/streams.js';
import { formatBytes } from '../../shared/text.js';
import { type Ecosystem, pathBelow, type Query, type Release, strongest, timeOf } from './ecosystem.js';
import { AUDIT_PATH, auditIn, MAX_AUDIT_BYTES, PACKAGE_NAME } from './npm-audit.js';

const TAGS_PATH = new RegExp(`^-/package/(${PACKAGE_NAME})/dist-tags$`);
const QUERY_PATH = new RegExp(`^(?:-/ping|-/v1/search|${AUDIT_PATH})$`);
const MAX_SEARCH_CHARACTERS = 214;
const PATH = new RegExp(`^(${PACKAGE_NAME})(?:/-/(?:.*/)?([^/]+\\.tgz)|/([^/]+))?/?$`);
/** How many names from each list of top packages are used for typo warnings. */
const IMITATED = 1000;

interface Manifest {
  dist?: { tarball?: string; integrity?: string; shasum?: string };
  hasInstallScript?: boolean;
  gypfile?: boolean;
  scripts?: Record<string, string>;
}

interface Packument {
  versions?: Record<string, Manifest>;
  time?: Record<string, string>;
  'dist-tags'?: Record<string, string>;
}

export const npm: Ecosystem = {
  name: 'npm',
  needsItsScripts: false,

  parse(url, mirror) {
    const path = pathBelow(url, mirror);
    const [, tagged] = path?.match(TAGS_PATH) ?? [];
    if (tagged) return { name: tagged, tagsOnly: true };
    const [, name, file, version] = path?.match(PATH) ?? [];
    return name ? { name, file, version } : undefined;
  },
  queries: { has: (url, mirror) => QUERY_PATH.test(pathBelow(url, mirror) ?? ''), read: readQuery },
  normalise: (name) => name.toLowerCase(),
  indexUrl: (name, mirror) => new URL(name.replace('/', '%2f'), mirror),
  // Ask for npm's abbreviated metadata, which is far smaller, unless the publication dates are needed.
  accept: (needsAll) => `${needsAll ? '' : 'application/vnd.npm.install-v1+json, '}application/json;q=0.8`,

  read(name, { text }, url) {
    const packument: Packument = JSON.parse(text);
    const { versions = {}, time = {} } = packument;
    const releases = Object.entries(versions).flatMap(
      ([version, { dist, hasInstallScript, gypfile, scripts }]): Release[] => {
        if (!dist?.tarball || !semver.valid(version, { loose: true })) return [];
        const digests = Array.from(
          dist.integrity?.matchAll(/(\w+)-([\w+/=]+)/g) ?? [],
          ([, algorithm, base64]) => [algorithm, base64 && Buffer.from(base64, 'base64').toString('hex')],
        );
        return [
          {
            version,
            file: `${name.split('/').at(-1)}-${version}.tgz`,
            url: new URL(dist.tarball, url).href,
            hash: strongest({ sha1: dist.shasum, ...Object.fromEntries(digests) }),
            publishedAt: timeOf(time[version]),
            runsScripts: Boolean(
              hasInstallScript || gypfile || scripts?.preinstall || scripts?.install || scripts?.postinstall,
            ),
          },
        ];
      },
    );

    return {
      releases,
      render(kept, requested, mirror) {
        const manifests = new Map(
          kept.map(({ version, file }) => {
            const manifest = versions[version];
            return [
              version,
              { ...manifest, dist: { ...manifest?.dist, tarball: `${mirror.href}${name}/-/${file}` } },
            ];
          }),
        );
        const tags = keptTags(packument['dist-tags'] ?? {}, [...manifests.keys()]);
        if (requested.tagsOnly)
          return { type: 'application/json', text: JSON.stringify(Object.fromEntries(tags)) };
        const shown = requested.version
          ? manifests.get(tags.get(requested.version) ?? requested.version)
          : { ...packument, versions: Object.fromEntries(manifests), 'dist-tags': Object.fromEntries(tags) };
        return shown && { type: 'application/json', text: JSON.stringify(shown) };
      },
    };
  },

  async popular() {
    const { npmHighImpact, npmTopDependents, npmTopDownloads } = await import('npm-high-impact');
    return {
      imitated: [...npmTopDependents.slice(0, IMITATED), ...npmTopDownloads.slice(0, IMITATED)],
      known: npmHighImpact,
    };
  },
};

async function readQuery(requested: URL, request: IncomingMessage): Promise<Query> {
  const url = new URL(requested.pathname, requested);
  if (url.pathname.endsWith('/ping')) return { url, names: [] };
  if (url.pathname.endsWith('/search')) {
    const given = requested.searchParams;
    url.searchParams.set('text', given.get('text')?.slice(0, MAX_SEARCH_CHARACTERS) ?? '');
    for (const name of ['size', 'from'])
      if (/^\d{1,4}$/.test(String(given.get(name)))) url.searchParams.set(name, String(given.get(name)));
    return { url, names: [], hasFreeText: true };
  }
  const tooLarge = (): Error =>
    new Error(`An audit request may have ${formatBytes(MAX_AUDIT_BYTES)}. Audit fewer workspaces at once`);
  // Keep the request open on a failure, so that the client can be told the reason.
  const bytes = await buffer(upTo(request.iterator({ destroyOnReturn: false }), MAX_AUDIT_BYTES, tooLarge));
  const audit = auditIn(bytes, url, request.headers['content-encoding']);
  if (!audit)
    throw new Error(`The audit request is not a list of packages of at most ${formatBytes(MAX_AUDIT_BYTES)}`);
  return { url, ...audit };
}

/** Drops the tags of withheld versions. A withheld `latest` moves to the newest stable version before it. */
function keptTags(tags: Record<string, string>, versions: string[]): Map<string, string> {
  const kept = new Map(Object.entries(tags).filter(([, version]) => versions.includes(version)));
  const earlier = kept.has('latest')
    ? null
    : semver.maxSatisfying(versions, `<=${tags.latest}`, { loose: true });
  return earlier ? kept.set('latest', earlier) : kept;
}
