import semver from 'semver';
import { type Ecosystem, pathBelow, type Release, strongest, timeOf } from './ecosystem.js';

const PART = '[\\w~][\\w.~-]{0,213}';
const PATH = new RegExp(`^((?:@${PART}/)?${PART})(?:/-/(?:.*/)?([^/]+\\.tgz)|/([^/]+))?/?$`);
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
    const [, name, file, version] = pathBelow(url, mirror)?.match(PATH) ?? [];
    return name ? { name, file, version } : undefined;
  },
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

/** Drops the tags of withheld versions. A withheld `latest` moves to the newest stable version before it. */
function keptTags(tags: Record<string, string>, versions: string[]): Map<string, string> {
  const kept = new Map(Object.entries(tags).filter(([, version]) => versions.includes(version)));
  const earlier = kept.has('latest')
    ? null
    : semver.maxSatisfying(versions, `<=${tags.latest}`, { loose: true });
  return earlier ? kept.set('latest', earlier) : kept;
}
