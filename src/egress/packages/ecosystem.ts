import { unescape as decode } from 'node:querystring';
import type { RegistryName } from '../../shared/network/targets.js';

export interface Hash {
  algorithm: string;
  hex: string;
}

/** One file that a registry offers. */
export interface Release {
  version: string;
  file: string;
  url: string;
  hash?: Hash;
  publishedAt?: number;
  /** Whether installing the release runs its author's code. */
  runsScripts: boolean;
}

/** A client asks for a package's index, for one version's entry in it, or for a file. */
export interface PackageRequest {
  name: string;
  version?: string;
  file?: string;
}

export interface Page {
  /** The Content-Type, which a mirror may leave out. */
  type?: string;
  text: string;
}

export interface Index {
  releases: Release[];
  /**
   * Builds the client's index from the `kept` releases, with URLs at the mirror. Undefined if the requested
   * version is not kept.
   */
  render(kept: Release[], requested: PackageRequest, mirror: URL): Required<Page> | undefined;
}

/** The protocol of one kind of package registry. */
export interface Ecosystem {
  name: RegistryName;
  /** Whether a release that runs scripts is of no use without them, and so is withheld. */
  needsItsScripts: boolean;
  /** Returns undefined if the URL is not a package's index or file. */
  parse(url: URL, mirror: URL): PackageRequest | undefined;
  /** Returns the canonical spelling of a package name. */
  normalise(name: string): string;
  indexUrl(name: string, mirror: URL): URL;
  /** The Accept header for an index. `needsAll` asks for the full metadata, which includes dates. */
  accept(needsAll: boolean): string;
  read(name: string, page: Page, url: URL): Index;
  /**
   * For typo warnings: `imitated` names are compared with a requested name, most used first. `known` names never
   * warn.
   */
  popular(): Promise<{ imitated: string[]; known: string[] }>;
}

/** The decoded path below the mirror's own. */
export function pathBelow(url: URL, mirror: URL): string | undefined {
  if (url.origin !== mirror.origin || !url.pathname.startsWith(mirror.pathname)) return undefined;
  return decode(url.pathname.slice(mirror.pathname.length));
}

export const lastSegment = (url: string): string => decode(new URL(url).pathname.replace(/.*\//, ''));

/** Picks the strongest digest, since a match of a weaker one may not prove that the bytes are the same. */
export function strongest(digests: Record<string, string | undefined>): Hash | undefined {
  for (const algorithm of ['sha512', 'sha384', 'sha256', 'sha1']) {
    const hex = digests[algorithm];
    if (hex && /^[0-9a-f]{40,128}$/i.test(hex)) return { algorithm, hex: hex.toLowerCase() };
  }
  return undefined;
}

export const timeOf = (text: string | null | undefined): number | undefined =>
  (text && Date.parse(text)) || undefined;
