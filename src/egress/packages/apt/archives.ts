import { coversHost, hostOf, portOf } from '../../../shared/network/rule.js';

/** The distributions' own domains. Their archives are spread over many hosts, by country and by purpose. */
export const DISTRIBUTION_HOSTS = ['*.debian.org', '*.ubuntu.com'];

/** The folder of each archive, which is the same on every mirror. */
const ARCHIVE = '(debian|ubuntu)(?:-security|-ports)?';
const SEGMENT = String.raw`\w[\w.+~-]{0,200}`;
const INDEX = new RegExp(`^${ARCHIVE}/dists(?:/${SEGMENT}){2,8}$`);
const PACKAGE = new RegExp(
  String.raw`^${ARCHIVE}/pool(?:/${SEGMENT}){0,6}/(([a-z0-9][a-z0-9+.-]{1,200})_[\w.+~:-]{1,200}\.u?deb)$`,
);

/** An index or a package in an archive. */
export interface ArchiveFile {
  /** Where Writ fetches the file. */
  source: URL;
  /** Absent for an index. */
  package?: { vendor: string; name: string; file: string };
}

export const isDistributionHost = (url: URL): boolean =>
  [80, 443].includes(portOf(url)) && DISTRIBUTION_HOSTS.some((hosts) => coversHost(hosts, hostOf(url)));

/**
 * Recognizes a file of an archive, on a distribution's own host or on the operator's mirror. With a mirror, every
 * file is fetched from there, so an image's sources need no change.
 */
export function archiveFileAt(url: URL, mirror?: URL): ArchiveFile | undefined {
  // The operator may have named one archive, as a line of sources.list does, and not the folder that holds them.
  const root = mirror && new URL(mirror.href.replace(new RegExp(`(?<=[^/]/)${ARCHIVE}/$`), ''));
  const asked = root && url.href.startsWith(root.href) ? root : isDistributionHost(url) && new URL('/', url);
  if (!asked) return undefined;
  const encoded = url.pathname.slice(asked.pathname.length);
  const path = encoded.replace(/%(2b|3a|7e)/gi, decodeURIComponent);
  const [, vendor, file, name] = PACKAGE.exec(path) ?? [];
  if (!name && !INDEX.test(path)) return undefined;
  // A plus sign stays encoded, since a mirror on S3 would read it as a space.
  const source = new URL(path.replaceAll('+', '%2b'), root ?? asked.origin);
  return vendor && file && name ? { source, package: { vendor, name, file } } : { source };
}
