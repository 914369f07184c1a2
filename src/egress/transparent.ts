import type { Endpoint } from '../guest/network/endpoint.js';
import type { NetworkHandler, ProcessSelector } from '../sandboxes/connections.js';
import { PROXY_PORT } from './client-setup.js';
import type { NameAddresses } from './name-addresses.js';
import { NameServer } from './name-server.js';
import type { DirectDestination, EgressProxy } from './proxy.js';
import type { Rules } from './rules.js';
import type { Session } from './session.js';

const DROPPED =
  'A process in this sandbox sent bytes and closed the connection before Writ had accepted it, so Writ did not send them. Wait for the answer before closing';

/** Serves a process's DNS queries and direct connections by the same rules and proxy as its proxied requests. */
export function transparentHandler(
  proxy: EgressProxy,
  rules: Rules,
  addresses: NameAddresses,
  session: Session,
  processes?: ProcessSelector,
): NetworkHandler {
  const nameServer = new NameServer(rules, addresses, session);
  const named = (endpoint: Endpoint): DirectDestination => ({
    host: addresses.hostAt(endpoint),
    port: endpoint.port,
  });
  const reported = new Set<string>();
  return {
    processes,
    proxyPort: PROXY_PORT,
    endpoints: () => addresses.endpointsOf(rules.access),
    acceptAsProxy: (socket) => proxy.accept(socket),
    acceptDirect: (socket, destination) => proxy.acceptDirect(socket, named(destination)),
    refuseDirect: (socket, destination) => proxy.refuseDirect(socket, named(destination)),
    onDropped(destination) {
      const url = new URL(
        `tcp://${addresses.hostAt(destination) ?? destination.address}:${destination.port}`,
      );
      // Once for each endpoint, so that another action cannot use up this one's request limit.
      if (reported.has(url.href)) return;
      reported.add(url.href);
      void session.recordFailure({ method: 'CONNECT', url, isAbandoned: () => false }, new Error(DROPPED));
    },
    answerQuery: (message) => nameServer.answer(message),
  };
}
