import { once } from 'node:events';
import type { IncomingMessage } from 'node:http';
import type { Socket } from 'node:net';
import type { Duplex } from 'node:stream';
import { type ClientOptions, WebSocket, WebSocketServer } from 'ws';
import { limits } from '../shared/limits.js';
import { type AllowedRequest, maskHeader } from './allowed-request.js';
import { downloadWithheld } from './answer-masking.js';
import { blockIfLoginRequired, credentialsFor, signIfNeeded } from './credentials.js';
import { outgoingHeaders } from './headers.js';
import type { Direction } from './meter.js';
import { refuse } from './refusal.js';

/** The approximate size of a frame's header, which counts against the byte budget. */
const FRAME_BYTES = 6;
/**
 * Close codes that `ws` reports locally, and that may not be sent: a close without a code, and a broken
 * connection.
 */
const NO_CODE = 1005;
const BROKEN = 1006;
const OPTIONS = { perMessageDeflate: false, autoPong: false, maxPayload: limits.webSocketMessageBytes };

/**
 * Relays between the workload's WebSocket and a second one to the server, so that each message is masked as a
 * whole.
 */
export async function bridgeWebSocket(
  allowedRequest: AllowedRequest,
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
): Promise<void> {
  const { dialer, url, permit, event } = allowedRequest;
  const credentials = await credentialsFor(allowedRequest).catch(blockIfLoginRequired);
  const unsigned = outgoingHeaders(request, credentials.headers);
  const signed = await signIfNeeded(allowedRequest, unsigned);
  const headers = Object.entries(signed?.headers ?? unsigned).filter(
    ([name]) => !/^sec-websocket-/i.test(name),
  );
  if (permit.writes && !permit.isInside)
    await allowedRequest.session.writes?.assertNoneLost(permit.name ?? url.origin);
  const connection = permit.isInside
    ? ((await allowedRequest.dialInside(url)) as Socket)
    : await dialer.open(url, await dialer.locate(url, permit.target), permit.target);
  if (permit.writes) allowedRequest.session.traffic?.beforeWrite(event);
  socket.once('close', () => connection.end());
  event.address = connection.remoteAddress;
  const protocols = request.headers['sec-websocket-protocol']?.split(',').map((name) => name.trim());
  const outside = new WebSocket(signed?.url ?? url, protocols, {
    ...OPTIONS,
    headers: Object.fromEntries(headers),
    createConnection: () => connection,
  } as ClientOptions);

  const server = new WebSocketServer({
    ...OPTIONS,
    noServer: true,
    clientTracking: false,
    handleProtocols: () => maskHeader(allowedRequest, outside.protocol) || false,
  });
  await new Promise<void>((resolve, reject) => {
    outside.once('unexpected-response', async (_, answer) => {
      const { statusCode = 502 } = answer;
      event.status = statusCode;
      const unauthorized = await credentials.onAnswer(answer);
      if (unauthorized) event.warnings = [unauthorized.failure.message];
      refuse(socket, { status: statusCode, text: '' });
      resolve();
      outside.terminate();
    });
    outside.on('error', reject).once('open', () =>
      // Upgrade in the same turn of the event loop, before the server's first message can arrive.
      server.handleUpgrade(request, socket, head, (inside) => {
        event.status = 101;
        const abort = (error: unknown): void => {
          reject(error);
          for (const end of [inside, outside]) end.terminate();
        };
        relayMessages(allowedRequest, inside, outside, 'sentBytes', abort);
        relayMessages(allowedRequest, outside, inside, 'receivedBytes', abort);
      }),
    );
    once(socket, 'close').then(() => resolve(), reject);
  });
}

function relayMessages(
  { session, event }: AllowedRequest,
  from: WebSocket,
  to: WebSocket,
  direction: Direction,
  abort: (error: unknown) => void,
): void {
  const masked = (bytes: Buffer, isBinary: boolean): Buffer => {
    const result = direction === 'receivedBytes' ? session.known.mask(bytes) : bytes;
    if (result !== bytes && isBinary) throw downloadWithheld();
    if (result !== bytes) event.redacted = true;
    return result;
  };
  let queue = Promise.resolve();
  let waiting = 0;
  const pass = (bytes: Buffer, send: (bytes: Buffer, done: () => void) => void, isBinary = false): void => {
    waiting++;
    from.pause();
    queue = queue
      .then(async () => {
        await session.meter.charge(event, direction, FRAME_BYTES + bytes.length);
        await new Promise<void>((done) => send(masked(bytes, isBinary), () => done()));
        if (--waiting === 0) from.resume();
      })
      .catch(abort);
  };
  from
    .on('message', (data, binary) =>
      pass(data as Buffer, (bytes, done) => to.send(bytes, { binary }, done), binary),
    )
    .on('ping', (data) => pass(data, (bytes, done) => to.ping(bytes, undefined, done)))
    .on('pong', (data) => pass(data, (bytes, done) => to.pong(bytes, undefined, done)))
    .on('error', abort)
    .on('close', (code, reason) =>
      pass(reason, (bytes, done) => {
        if (code === BROKEN) to.terminate();
        else if (code === NO_CODE) to.close();
        else to.close(code, bytes);
        done();
      }),
    );
}
