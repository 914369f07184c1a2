import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { getExtensionData, type TlsClientHelloMessage } from 'read-tls-client-hello';
import { hostOf } from '../shared/network/rule.js';
import type { AllowedRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';

/** Relays a TLS connection without decrypting it. The workload verifies the server itself. */
export async function tunnel(
  allowedRequest: AllowedRequest,
  socket: Duplex,
  hello: TlsClientHelloMessage,
): Promise<void> {
  const { session, dialer, url, permit, event } = allowedRequest;
  // One address may serve many sites, so the SNI name must be the host that the rules allowed.
  const name = getExtensionData(hello, 'server_name')?.serverName ?? hostOf(url);
  if (name.toLowerCase().replace(/\.$/, '') !== hostOf(url)) {
    throw new Blocked('name_mismatch', { detail: `The TLS handshake asks for another host, ${name}.` });
  }
  const outside = await dialer.connect(url, await dialer.locate(url, permit.target));
  event.address = outside.remoteAddress;
  outside.allowHalfOpen = true;
  await Promise.all([
    pipeline(socket, session.meter.meteredWriter(outside, event, 'sentBytes')),
    pipeline(outside, session.meter.meteredWriter(socket, event, 'receivedBytes')),
  ]).catch((error) => {
    outside.destroy();
    // Report only Writ's own blocks. Either side may disconnect at any time, and the proxy cannot tell
    // whether that is a failure.
    if (error instanceof Blocked) throw error;
  });
}
