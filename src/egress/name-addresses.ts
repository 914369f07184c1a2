import { createHash } from 'node:crypto';
import { isIPv4 } from 'node:net';
import { type Endpoint, NAME_ADDRESS_PREFIX } from '../guest/network/endpoint.js';
import type { NetworkAccess } from '../request/network-access.js';
import { coversHost, hostOf, isAddress, portOf, portsOfRule } from '../shared/network/rule.js';
import { type Targets, urlOfTarget } from '../shared/network/targets.js';
import { classifyAddress } from './addresses.js';
import { DISTRIBUTION_HOSTS } from './packages/apt/archives.js';
import type { Mirror } from './rules.js';

/** The address of every name that has none of its own. The TLS handshake or the Host header then gives the name. */
const SHARED_ADDRESS = `${NAME_ADDRESS_PREFIX}.0.1`;

/**
 * The addresses that host names have inside a sandbox. Each target and package mirror has its own, because a
 * raw TCP connection does not say which name it is for. The addresses follow from writ.yaml alone, so an answer
 * that a process has cached stays right after the worker restarts.
 */
export class NameAddresses {
  readonly #declared: URL[];
  readonly #byHost = new Map([['localhost', '127.0.0.1']]);

  constructor(
    targets: Targets,
    private readonly mirrors: Mirror[],
  ) {
    this.#declared = [
      ...Object.values(targets).flatMap((target) =>
        target.kind === 'http' || target.kind === 'tcp' ? urlOfTarget(target) : [],
      ),
      ...mirrors.map(({ url }) => url),
    ];
    const taken = new Set<string>();
    for (const host of this.#declared.map(hostOf).sort()) {
      for (let attempt = 0; !this.#byHost.has(host) && !isAddress(host); attempt++) {
        const hash = createHash('sha256').update(`${host} ${attempt}`).digest();
        const address = `${NAME_ADDRESS_PREFIX}.${1 + (hash.readUInt8(0) % 255)}.${1 + (hash.readUInt8(1) % 254)}`;
        if (!taken.has(address)) this.#byHost.set(host, address);
        taken.add(address);
      }
    }
  }

  addressOf(host: string): string {
    return isAddress(host) ? host : (this.#byHost.get(host) ?? SHARED_ADDRESS);
  }

  /** The host that a connection is for. Undefined if only the connection itself can tell. */
  hostAt({ address, port }: Endpoint): string | undefined {
    if (address === SHARED_ADDRESS) return undefined;
    const there = this.#declared.filter((url) => this.addressOf(hostOf(url)) === address);
    const url = there.find((one) => portOf(one) === port) ?? there[0];
    return url ? hostOf(url) : address;
  }

  /** The addresses and ports that a process with this access connects to when it ignores the proxy. */
  endpointsOf({ audited, hosts, targets, tcpTargets, registries }: NetworkAccess): Endpoint[] {
    const named = [
      ...[...targets, ...tcpTargets].map(({ target }) => urlOfTarget(target)),
      ...this.mirrors.filter(({ name }) => registries[name]).map(({ url }) => url),
    ].map((url) => ({ address: this.addressOf(hostOf(url)), port: portOf(url) }));
    const wildcards = [...(audited ? ['*.'] : []), ...(registries.apt ? DISTRIBUTION_HOSTS : [])];
    const places = [...hosts.map(({ place }) => place), ...wildcards.map((hosts) => ({ hosts }))];
    const ofRules = places.flatMap((place) => {
      // A CIDR range has too many addresses, and is reached only through the proxy's own port.
      if (place.hosts.includes('/')) return [];
      const covered = [...this.#byHost.keys()].filter(
        (host) => host !== 'localhost' && (audited || coversHost(place.hosts, host)),
      );
      // A rule for an address that is not public allows nothing, and must not take a port from the workload.
      const addresses = [place.hosts, ...covered]
        .filter((host) => !isNeverPublic(host))
        .map((host) => this.addressOf(host));
      return addresses.flatMap((address) => portsOfRule(place).map((port) => ({ address, port })));
    });
    return [...named, ...ofRules].filter(({ address }) => isIPv4(address));
  }
}

const isNeverPublic = (host: string): boolean =>
  host === 'localhost' || (isAddress(host) && classifyAddress(host) !== 'public');
