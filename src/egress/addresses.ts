import { networkInterfaces } from 'node:os';
import ipaddr, { type IPv4, type IPv6 } from 'ipaddr.js';
import { isAddress, isIn } from '../shared/network/rule.js';
import { Blocked } from './blocked.js';

/** `local` is this machine, and `metadata` is where a cloud hands out the machine's own credentials. */
export type AddressKind = 'public' | 'private' | 'local' | 'metadata';

const METADATA_RANGES = [
  '169.254.0.0/16',
  '100.100.100.200/32',
  '168.63.129.16/32',
  '192.0.0.192/32',
  'fe80::/10',
  'fd00:ec2::/32',
  'fd20:ce::254/128',
].map((range) => ipaddr.parseCIDR(range));

/** IPv6 ranges that embed an IPv4 address, and the byte at which the IPv4 address starts. */
const IPV4_EMBEDDINGS = Object.entries({
  '::ffff:0:0/96': 12,
  '::ffff:0:0:0/96': 12,
  '::/96': 12,
  '64:ff9b::/96': 12,
  '2002::/16': 2,
}).map(([range, start]) => ({ range: ipaddr.parseCIDR(range), start }));

const GLOBAL_IPV6 = ipaddr.parseCIDR('2000::/3');

function ownAddresses(): string[] {
  return Object.values(networkInterfaces()).flatMap((entries = []) => entries.map(({ address }) => address));
}

/**
 * Classifies an IP address. An IPv6 address that embeds an IPv4 one, such as `::ffff:127.0.0.1`, is checked
 * in both forms. `own` lists this machine's addresses.
 */
export function classifyAddress(text: string, own = ownAddresses()): AddressKind {
  const given = ipaddr.parse(text.replace(/%.*/, ''));
  const start = IPV4_EMBEDDINGS.find(({ range }) => isIn(given, range))?.start;
  const forms = start ? [given, ipaddr.fromByteArray(given.toByteArray().slice(start, start + 4))] : [given];
  if (forms.some((form) => METADATA_RANGES.some((range) => isIn(form, range)))) return 'metadata';
  const isLocal = (form: IPv4 | IPv6): boolean =>
    ['loopback', 'unspecified'].includes(form.range()) || own.includes(form.toString());
  if (forms.some(isLocal)) return 'local';
  const isGlobal = given.kind() === 'ipv4' || isIn(given, GLOBAL_IPV6);
  return isGlobal && given.range() === 'unicast' ? 'public' : 'private';
}

/**
 * Classifies a host without a DNS look-up. Names such as `db` or `wiki.internal` count as private even if
 * this machine cannot resolve them, since a company proxy might.
 */
export function classifyHost(host: string): AddressKind {
  if (isAddress(host)) return classifyAddress(host);
  if (/^metadata\.(google\.internal|goog)$/.test(host)) return 'metadata';
  return /^[^.]*$|\.(localhost|local|internal|home\.arpa)$/.test(host) ? 'private' : 'public';
}

/** Throws `Blocked` unless such an address may be dialled. `isDeclared` means that writ.yaml names the host. */
export function assertReachable(kind: AddressKind, { isDeclared = false, isOwnPort = false } = {}): void {
  if (kind === 'metadata' || (kind === 'local' && isOwnPort)) {
    const what = kind === 'metadata' ? 'Link-local and metadata addresses' : "Writ's own ports";
    throw new Blocked('forbidden_address', { detail: `${what} are never reachable.` });
  }
  if (kind !== 'public' && !isDeclared) {
    throw new Blocked('private_address', {
      detail: 'Only a target in writ.yaml can lead to a private address.',
    });
  }
}
