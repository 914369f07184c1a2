import { createSecureContext } from 'node:tls';
import { Blocked } from '../egress/blocked.js';
import { Dialer } from '../egress/dialer.js';

/**
 * Why the proxy would refuse a host that resolves to `address`. It only runs the check and opens no
 * connection.
 */
export function proxyRefusalOf(host: string, address: string): Promise<string | undefined> {
  const dialer = new Dialer({
    ownPorts: [],
    resolve: async () => [address],
    trusted: createSecureContext,
    proxyHeaders: async () => ({}),
    track() {},
  });
  return dialer.locate(new URL(`http://${host}`), {}).then(
    () => undefined,
    (error) => (error instanceof Blocked ? error.reason : undefined),
  );
}
