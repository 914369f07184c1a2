import type { Duplex } from 'node:stream';
import { finished } from 'node:stream/promises';
import type { TlsClientHelloMessage } from 'read-tls-client-hello';
import { hostOf } from '../shared/network/rule.js';
import type { AllowedRequest } from './allowed-request.js';
import { Blocked } from './blocked.js';
import { releasesWrites } from './bulk-socket.js';
import { serverNameIn } from './first-bytes.js';

const FLUSH_WITHIN_MS = 1000;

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
  const hop = await dialer.locate(url, permit.target ?? permit.tcpTarget);
  const outside =
    hop.proxy || !releasesWrites(socket)
      ? await dialer.connect(url, hop)
      : Object.assign(await dialer.dialForBulk(hop), { lends: true });
  event.address = outside.remoteAddress;
  outside.allowHalfOpen = true;
  const upload = socket.pipe(session.meter.meteredWriter(outside, event, 'sentBytes'));
  const download = outside.pipe(session.meter.meteredWriter(socket, event, 'receivedBytes'));
  try {
    await Promise.all([
      ...[socket, outside].map((source) => finished(source, { writable: false })),
      ...[upload, download].map((sink) => finished(sink)),
    ]);
  } catch (error) {
    // A client that closes with an answer unread resets its connection. What it sent before that is still sent.
    if (socket.destroyed && !(error instanceof Blocked))
      await finished(upload.end(), { signal: AbortSignal.timeout(FLUSH_WITHIN_MS) }).catch(() => {});
    for (const stream of [upload, download, outside, socket]) stream.destroy(error as Error);
    // Report only Writ's own blocks. Either side may disconnect at any time, and the proxy cannot tell
    // whether that is a failure.
    if (error instanceof Blocked) throw error;
  }
}
