import type { Duplex } from 'node:stream';
import { pipeline } from 'node:stream/promises';
import { getExtensionData, type TlsClientHelloMessage } from 'read-tls-client-hello';
import { hostOf } from '../shared/network/rule.js';
import type { AllowedRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';

/** Passes TLS on unopened. The workload verifies the other side itself. */
export async function tunnel(
  allowedRequest: AllowedRequest,
  socket: Duplex,
  hello: TlsClientHelloMessage,
): Promise<void> {
  const { session, dialer, url, permit, event } = allowedRequest;
  // One address may serve many sites, and this name chooses among them.
  const name = getExtensionData(hello, 'server_name')?.serverName ?? hostOf(url);
  if (name.toLowerCase().replace(/\.$/, '') !== hostOf(url)) {
    throw new Blocked('name_mismatch', { detail: `Its TLS asks for another host, ${name}.` });
  }
  const outside = await dialer.connect(url, await dialer.locate(url, permit.target));
  event.address = outside.remoteAddress;
  outside.allowHalfOpen = true;
  await Promise.all([
    pipeline(socket, session.meter.before(outside, event, 'sentBytes')),
    pipeline(outside, session.meter.before(socket, event, 'receivedBytes')),
  ]).catch((error) => {
    outside.destroy();
    // Either side may hang up as it likes, and only they know whether that is a failure.
    if (error instanceof Blocked) throw error;
  });
}
