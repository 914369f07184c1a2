import ipaddr, { type IPv4, type IPv6 } from 'ipaddr.js';
import { type PathPattern, parsePathPattern } from './path-pattern.js';

export const TARGET_NAME = /^[A-Za-z][\w-]{0,62}$/;
export const METHODS = ['GET', 'HEAD', 'POST', 'PUT', 'PATCH', 'DELETE', 'OPTIONS'];

type Access = 'read' | 'write' | 'scripts';

/** A target or a package registry, by its name. */
export interface NamedPlace {
  name: string;
  access?: Access;
}

/** Hosts that a rule gives by name, wildcard or address. */
export interface PublicPlace {
  /** A name, `*.` and a name, an address, or a CIDR range. IPv6 has no brackets here. */
  hosts: string;
  protocol?: string;
  /** Default: 80 and 443. */
  port?: number;
  /** Allows only reads, as in `example.com:read`. */
  access?: 'read';
}

/**
 * One entry of `network.allow`, such as `forge:read` or `GET example.com/docs/*`. `place` is its destination.
 */
export interface NetworkRule<Place = NamedPlace | PublicPlace> {
  place: Place;
  methods?: string[];
  path?: PathPattern;
}

/** Parses `[METHOD[,METHOD] ]destination[/path]`. Throws an Error that says what is wrong with the text. */
export function parseRule(text: string): NetworkRule {
  const words = text
    .split(',')
    .map((part) => part.trim())
    .join(',')
    .split(/\s+/);
  const location = words.pop() ?? '';
  if (words.length > 1 || /^[^/]*,/.test(location)) throw new Error('give each rule an entry of its own');
  const methods = words[0] === undefined ? undefined : parseMethods(words[0]);
  const range = parseRange(location);
  if (range) return { methods, place: range };

  const [, scheme, authority = '', path = ''] = /^(?:(\w+):\/\/)?([^/]*)(.*)$/.exec(location) ?? [];
  const place = (!scheme && parseName(authority)) || {
    ...parseHosts(authority.replace(/:read$/, ''), scheme),
    ...(authority.endsWith(':read') && { access: 'read' as const }),
  };
  return { methods, place, path: ['', '/', '/*'].includes(path) ? undefined : parsePathPattern(path) };
}

export function parseMethods(text: string): string[] {
  const methods = text.toUpperCase().split(',');
  const unknown = methods.find((method) => !METHODS.includes(method));
  if (unknown !== undefined) throw new Error(`"${unknown}" is not one of ${METHODS.join(', ')}`);
  return methods.includes('GET') ? [...methods, 'HEAD'] : methods;
}

function parseName(authority: string): NamedPlace | undefined {
  const [name = '', access, ...more] = authority.split(':');
  if (!TARGET_NAME.test(name) || more.length > 0) return undefined;
  if (access === undefined || ['read', 'write', 'scripts'].includes(access)) {
    return { name, access: access as Access | undefined };
  }
  throw new Error(`"${name}" reads as a target, which takes ":read" or nothing after its name`);
}

function parseRange(location: string): PublicPlace | undefined {
  const [, address = '', bits, port] =
    /^\[?([\d.]+|[\da-f]*:[\da-f:.]*)\]?\/(\d+)(?::(\d+))?$/i.exec(location) ?? [];
  if (bits === undefined || !isAddress(address)) return undefined;
  if (!ipaddr.isValidCIDR(`${address}/${bits}`)) throw new Error(`/${bits} is too long for this address`);
  return { hosts: `${address}/${bits}`, port: parsePort(port) };
}

function parseHosts(authority: string, scheme: string | undefined): PublicPlace {
  if (authority === '*') throw new Error('for every public host, use mode: audited');
  if (scheme && !/^(http|ws)s?$/i.test(scheme)) throw new Error('only HTTP and HTTPS can be allowed');
  const bracketed = ipaddr.IPv6.isValid(authority) ? `[${authority}]` : authority;
  const [, wildcard = '', name = '', port] =
    /^(\*\.)?(\[[^\]]+\]|[^:@?#*\\]+)(?::(\d+))?$/.exec(bracketed) ?? [];
  const host = URL.canParse(`http://${name}`) ? hostOf(new URL(`http://${name}`)) : '';
  const isName = /^[\w-]+(\.[\w-]+)*$/.test(host) && !isAddress(host);
  if (!isName && (wildcard || !isAddress(host))) {
    throw new Error('it is not a target, a host, *.domain or a CIDR range');
  }
  const protocol = scheme && `${scheme.toLowerCase().replace('ws', 'http')}:`;
  return { hosts: wildcard + host, protocol, port: parsePort(port) };
}

function parsePort(text: string | undefined): number | undefined {
  if (text === undefined) return undefined;
  if (Number(text) < 1 || Number(text) > 65_535) throw new Error(`${text} is not a port`);
  return Number(text);
}

export const isAddress = (host: string): boolean =>
  ipaddr.IPv4.isValidFourPartDecimal(host) || ipaddr.IPv6.isValid(host);

/** The canonical form in which a URL is both checked and sent. */
export function urlOf(text: string): URL | undefined {
  if (!/^https?:\/\//i.test(text) || !URL.canParse(text)) return undefined;
  const url = new URL(text);
  Object.assign(url, { hostname: url.hostname.replace(/\.$/, ''), username: '', password: '', hash: '' });
  return url.hostname.endsWith('.') ? undefined : url;
}

/** The host without brackets or a final dot. `URL` has already normalised its case and any IP address. */
export const hostOf = (url: URL): string => url.hostname.replace(/^\[|\]$|\.$/g, '');

export const portOf = (url: URL): number => Number(url.port) || (url.protocol === 'https:' ? 443 : 80);

/** The ports that a rule for public hosts covers. */
export function portsOfRule({ protocol, port }: PublicPlace): number[] {
  if (port) return [port];
  return protocol ? [protocol === 'https:' ? 443 : 80] : [80, 443];
}

export const LOOPBACK_NAMES = ['localhost', '127.0.0.1', '::1'];

export const isOwnLoopback = (url: URL): boolean =>
  url.protocol === 'http:' && LOOPBACK_NAMES.includes(hostOf(url));

export const isIn = (address: IPv4 | IPv6, range: [IPv4 | IPv6, number]): boolean =>
  address.kind() === range[0].kind() && address.match(range);

/**
 * Whether a rule's `hosts` match this host. A CIDR range matches only literal addresses, because a DNS lookup
 * for a name that is not allowed could itself carry data out.
 */
export function coversHost(hosts: string, host: string): boolean {
  if (hosts.startsWith('*.')) return host.endsWith(hosts.slice(1)) && !isAddress(host);
  if (!hosts.includes('/')) return host === hosts;
  return isAddress(host) && isIn(ipaddr.parse(host), ipaddr.parseCIDR(hosts));
}
