import ms from 'ms';
import { matchesWildcard } from '../../shared/network/path-pattern.js';
import { Blocked } from '../blocked.js';
import type { PackagePattern, RegistrySettings } from '../settings.js';
import type { Ecosystem, Release } from './ecosystem.js';

export interface PackageRuleSettings extends Pick<RegistrySettings, 'allow' | 'deny' | 'minimumAgeMs'> {
  /** Whether the request allows install scripts. */
  scripts: boolean;
}

/**
 * Returns why a package or release may not be fetched, if there is a reason. Without a release, only the name is
 * checked.
 */
export function violationOf(
  ecosystem: Pick<Ecosystem, 'name' | 'normalise' | 'needsItsScripts'>,
  { allow, deny, minimumAgeMs, scripts }: PackageRuleSettings,
  name: string,
  release?: Pick<Release, 'version' | 'publishedAt' | 'runsScripts'>,
): Blocked | undefined {
  const setting = `packages.${ecosystem.name}`;
  const what = release ? `${name}@${release.version}` : name;
  const covers = (pattern: PackagePattern, forSomeVersion: boolean): boolean =>
    matchesWildcard(ecosystem.normalise(pattern.name), ecosystem.normalise(name)) &&
    (!pattern.version || (release ? matchesWildcard(pattern.version, release.version) : forSomeVersion));

  if (deny.some((pattern) => covers(pattern, false))) {
    return new Blocked('package_denied', { detail: `${what} is listed in ${setting}.deny.` });
  }
  if (allow && !allow.some((pattern) => covers(pattern, true))) {
    return new Blocked('package_denied', { detail: `${what} is not listed in ${setting}.allow.` });
  }
  if (!release) return undefined;
  if (minimumAgeMs > 0 && Date.now() - (release.publishedAt ?? Date.now()) < minimumAgeMs) {
    const age = `${setting}.minimumAge (${ms(minimumAgeMs, { long: true })})`;
    const why = release.publishedAt
      ? `is younger than ${age}`
      : `has no date at the mirror, which ${age} needs`;
    return new Blocked('package_too_new', { detail: `${what} ${why}.` });
  }
  if (release.runsScripts && ecosystem.needsItsScripts && !scripts) {
    return new Blocked('install_script', {
      rule: `${ecosystem.name}:scripts`,
      detail: `${what} comes as source, and building it would run its code.`,
    });
  }
  return undefined;
}
