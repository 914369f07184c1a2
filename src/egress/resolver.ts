import { lookup, Resolver } from 'node:dns/promises';
import { isAddress } from '../shared/network/rule.js';

export type Resolve = (host: string) => Promise<string[]>;

/** Resolves with the given name servers, or else the host's resolver. A name with no address gives an empty list. */
export function createResolver(servers?: string[]): Resolve {
  const resolver = new Resolver({ timeout: 2000, tries: 3 });
  if (servers) resolver.setServers(servers);
  return async (host) => {
    if (isAddress(host)) return [host];
    const lookups = servers
      ? [resolver.resolve4(host), resolver.resolve6(host)]
      : [lookup(host, { all: true }).then((found) => found.map(({ address }) => address))];
    return (await Promise.all(lookups.map((addresses) => addresses.catch(() => [])))).flat();
  };
}
