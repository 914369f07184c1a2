import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import type { TlsClientHelloMessage } from 'read-tls-client-hello';
import { hostOf } from '../shared/network/rule.js';
import type { AllowedRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';
import { serverNameIn } from './first-bytes.js';

/** Relays a TLS connection without decrypting it. The workload verifies the server itself. */
export async function tunnel(
  allowedRequest: AllowedRequest,
  socket: Duplex,
  hello: TlsClientHelloMessage,
): Promise<void> {
  const { url } = allowedRequest;
  // One address may serve many sites, so the SNI name must be the host that the rules allowed.
  const name = serverNameIn(hello) ?? hostOf(url);
  if (name.toLowerCase().replace(/\.$/, '') !== hostOf(url)) {
    throw new Blocked('name_mismatch', { detail: `The TLS handshake asks for another host, ${name}.` });
  }
  await relay(allowedRequest, socket);
}

/** Connects to the request's host, and copies bytes both ways until each side has ended. */
export async function relay(
  { session, dialer, url, permit, event }: AllowedRequest,
  socket: Duplex,
): Promise<void> {
  const outside = await dialer.connect(url, await dialer.locate(url, permit.target ?? permit.tcpTarget));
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
