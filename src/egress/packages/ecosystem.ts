import type { IncomingMessage } from 'node:http';
import { unescape as decode } from 'node:querystring';
import type { JsonObject } from '../../shared/json.js';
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
  /** Set when the client asks only for the index's tags. */
  tagsOnly?: boolean;
}

/** A read that is not about one package, such as an audit or a search, as Writ sends it to the mirror. */
export interface Query {
  url: URL;
  /** If set, the query is a POST. */
  body?: JsonObject;
  /** The packages that the query names. */
  names: string[];
  /** Whether the query carries the client's own words. */
  hasFreeText?: boolean;
}

export interface Page {
  /** The Content-Type, which a mirror may leave out. */
  type?: string;
  text: string;
}

/** A package's parsed index page. */
export interface Index {
  releases: Release[];
  /**
   * Builds the index page for npm or pip. It lists only the `kept` releases, those that the package rules
   * allow, with URLs at the mirror. Returns undefined if the requested version is not among them.
   */
  render(kept: Release[], requested: PackageRequest, mirror: URL): Required<Page> | undefined;
}

/** The protocol of one kind of package registry. */
export interface Ecosystem {
  name: RegistryName;
  /**
   * Whether a release that runs scripts cannot be installed without them, like a Python source archive. Such
   * a release is hidden unless the request allows scripts.
   */
  needsItsScripts: boolean;
  /** Returns undefined if the URL is not a package's index or file. */
  parse(url: URL, mirror: URL): PackageRequest | undefined;
  queries?: {
    has(url: URL, mirror: URL): boolean;
    /** Rebuilds the client's request from its known fields. Throws if the request is malformed. */
    read(url: URL, request: IncomingMessage): Promise<Query>;
  };
  /** Returns the canonical spelling of a package name. */
  normalise(name: string): string;
  indexUrl(name: string, mirror: URL): URL;
  /** The Accept header for an index. `needsAll` asks for the full metadata, which includes dates. */
  accept(needsAll: boolean): string;
  /** Parses the index page that was fetched from `url`. */
  read(name: string, page: Page, url: URL): Index;
  /**
   * Package names for typo warnings. A requested name that resembles one in `imitated` (most used first)
   * causes a warning, unless the name is itself in either list.
   */
  popular(): Promise<{ imitated: string[]; known: string[] }>;
}

/**
 * The URL's decoded path relative to the mirror, such as `lodash` for `MIRROR/lodash`. Undefined for a URL
 * outside the mirror.
 */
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
